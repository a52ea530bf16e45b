"""From a spec to its jobs: the data, the grid, and the rounds of a search."""
