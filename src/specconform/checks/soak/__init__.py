"""The server does not degrade over time."""
