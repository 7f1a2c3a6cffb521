"""Goodput and arrival rates, against a server that knows the truth."""
