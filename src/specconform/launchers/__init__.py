"""Launchers own what depends on where a server runs: devices, locks, weights, memory readings and clean-up."""
