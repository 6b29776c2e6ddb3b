"""Whether the runs reproduce the published cells and claims of Kwon et al. (2020)."""
