"""From run folders to numbers: loading, filtering, grouping by settings, and statistics."""
