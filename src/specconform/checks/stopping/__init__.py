"""A reply ends where it was asked to."""
