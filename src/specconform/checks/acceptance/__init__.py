"""Enough draft tokens are accepted on each workload."""
