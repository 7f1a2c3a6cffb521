"""A streamed reply equals the non-streaming one."""
