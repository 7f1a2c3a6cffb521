"""Runs a server in Docker, safely enough for an image that nobody trusts."""
