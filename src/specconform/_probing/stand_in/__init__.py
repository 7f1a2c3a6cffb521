"""A healthy server without a model or a network, on which the real probes run to count their requests."""
