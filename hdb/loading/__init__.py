"""Reading users' files, and loading them into a database."""
