"""What a run stores. These models are the run folder's format: add fields with defaults, and change none."""
