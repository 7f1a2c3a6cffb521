"""The serving time of a standard run on a simulated GPU, for this tree and for an earlier release."""
