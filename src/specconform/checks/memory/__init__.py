"""The server survives its highest concurrency."""
