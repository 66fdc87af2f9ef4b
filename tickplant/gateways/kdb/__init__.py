"""The kdb+ listener."""
