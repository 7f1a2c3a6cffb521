"""Runs each server in a pod of its own. Only `launcher` may be imported without the extra `kubernetes`."""
