"""Drafted tokens have real logprobs."""
