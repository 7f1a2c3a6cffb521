"""Timed requests, for each workload and concurrency."""

from specconform._evidence.traffic import Reply, Stored, Traffic


class SpeedSample(Stored):
    workload: str
    concurrency: int
    rounds: tuple[Traffic, ...]  # in each, a request starts whenever one ends

    @property
    def replies(self) -> list[Reply]:
        return [reply for traffic in self.rounds for reply in traffic.replies]


class Speeds(Stored):
    samples: tuple[SpeedSample, ...]

    def of(self, workload: str, concurrency: int) -> SpeedSample | None:
        return next((s for s in self.samples if (s.workload, s.concurrency) == (workload, concurrency)), None)
