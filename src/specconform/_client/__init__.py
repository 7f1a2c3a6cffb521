"""HTTP: control requests, and timed load."""
