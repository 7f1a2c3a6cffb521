"""A reply does not depend on earlier requests."""
