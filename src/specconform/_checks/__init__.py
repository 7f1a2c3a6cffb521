"""Pure functions from evidence and limits to a judgement."""
