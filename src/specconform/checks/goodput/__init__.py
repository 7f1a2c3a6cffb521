"""Goodput: the requests a second that each arm serves within limits on TTFT and TPOT."""
