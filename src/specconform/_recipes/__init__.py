"""Finds the commands that a script, a compose file, a manifest or a systemd unit would start. Runs none of them."""
