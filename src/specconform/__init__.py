"""A pytest suite that gates LLM servers with speculative decoding. It has no public Python names."""
