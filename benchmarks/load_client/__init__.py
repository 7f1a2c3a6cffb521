"""The load client beside other benchmark tools, against a server that knows the truth."""
