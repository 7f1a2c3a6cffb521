"""Applies known issues to the results of the checks, and decides the run."""
