"""A run is no worse than the approved run."""
