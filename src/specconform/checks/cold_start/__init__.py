"""The first requests after a boot are not much slower than later ones."""
