"""The tables of a study. One that has nothing to show has no rows."""
