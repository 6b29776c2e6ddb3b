"""A run on disk: its identity, its folder and the files in it."""
