"""What a run will cost: its requests and tokens, its time, and how to fit it to a budget."""
