"""Bars and quote statistics."""
