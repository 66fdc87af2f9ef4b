"""Starting a project's processes, and keeping them running."""
