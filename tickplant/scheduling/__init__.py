"""Scheduled jobs and persistent queries."""
