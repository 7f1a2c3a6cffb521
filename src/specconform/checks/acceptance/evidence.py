"""Draft counts for each workload and concurrency."""

from specconform._evidence.traffic import Stored, Traffic


class AcceptanceSample(Stored):
    workload: str
    concurrency: int
    waves: tuple[Traffic, ...]


class Acceptance(Stored):
    samples: tuple[AcceptanceSample, ...]
