"""One module for each kind of measurement. Each row prints its own tables."""
