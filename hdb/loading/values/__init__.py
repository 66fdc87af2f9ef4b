"""Text as numbers, dates and times. Nothing that could mean two things is guessed."""
