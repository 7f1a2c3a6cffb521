"""Starting, watching and stopping servers, and fetching what they need."""
