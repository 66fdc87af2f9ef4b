"""Alerts by email and webhook."""
