"""Facts about the project, read from its own files."""
