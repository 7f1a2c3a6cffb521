"""Speculation makes the server faster."""
