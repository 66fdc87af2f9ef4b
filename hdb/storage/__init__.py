"""What is on disk: immutable parts, and the catalog that names them."""
