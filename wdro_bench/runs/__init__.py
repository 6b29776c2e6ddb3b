"""Runs on disk: their identity, their files and who trains them."""
