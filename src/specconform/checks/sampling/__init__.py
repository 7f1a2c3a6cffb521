"""Sampling settings hold for drafted tokens."""
