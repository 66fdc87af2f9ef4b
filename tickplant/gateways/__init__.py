"""Doors for clients that are not Tickplant's own: other languages, and kdb+."""
