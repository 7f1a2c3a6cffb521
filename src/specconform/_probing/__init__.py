"""Sends requests to a running server, and turns the replies into evidence."""
