"""Quality checks: measure a day, and judge it against limits and earlier days."""
