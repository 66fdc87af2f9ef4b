"""Point-in-time datasets: what was known about each security, and when."""
