"""Measures the gate: how often it stops a healthy server, and which faults it catches. See docs/calibration.md."""
