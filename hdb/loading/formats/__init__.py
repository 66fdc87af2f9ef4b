"""Each kind of file as batches of columns, with text still text."""
