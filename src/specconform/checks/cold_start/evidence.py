"""The first requests after a boot, and later ones of the same shape."""

from specconform._evidence.traffic import Stored, Traffic


class ColdStart(Stored):
    workload: str
    cold: Traffic
    warm: tuple[Traffic, ...]
    slow: bool = True  # or unsteady, or not known: the baseline is then timed in full, with empty caches
