"""The user's own images, as arrays or as files in folders."""
