"""Every way that a database changes. Each is one commit."""
