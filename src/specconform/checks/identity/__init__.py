"""Greedy output is the same with speculation as without."""
