"""Fetches weights and programs onto this host."""
