"""A quant agrees with its reference model."""
