"""Programs that leave the Python that made them. docs/saved-format.md specifies the file."""
