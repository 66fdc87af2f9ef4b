"""Reading: one snapshot of stored parts, live rows and mounted tables."""
