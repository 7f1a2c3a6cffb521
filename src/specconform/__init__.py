"""A pytest suite that gates LLM servers with speculative decoding. It has no public Python names.

PYTEST_DONT_REWRITE: the command line imports this package before it starts pytest.
"""
