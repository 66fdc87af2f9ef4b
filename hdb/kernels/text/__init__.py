"""Substring search."""
