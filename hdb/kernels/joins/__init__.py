"""Joins by time."""
