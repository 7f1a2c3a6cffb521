"""Replies and tool calls follow their JSON schemas."""
