"""Plans the boots, carries them out, and keeps the run folder."""
