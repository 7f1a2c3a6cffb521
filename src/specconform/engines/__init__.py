"""One adapter for each engine. No other package knows an engine's name, flags or reply format."""
