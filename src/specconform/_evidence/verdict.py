"""The content of verdict.json."""

from typing import Literal

from pydantic import Field

from specconform._evidence.run import FORMAT
from specconform._evidence.traffic import Stored

Outcome = Literal["pass", "fail", "inconclusive", "error", "unsupported", "skipped"]
Figure = int | float | str | bool | None | list[float] | list[int]
Figures = dict[str, Figure]


class Result(Stored):
    case: str
    check: str
    verdict: Outcome
    level: Literal["gate", "warn", "off"]
    summary: str
    figures: Figures = Field(default_factory=dict)
    workload: str | None = None
    concurrency: int | None = None
    known_issue: str | None = None
    details: str | None = None

    @property
    def excused(self) -> bool:
        return self.verdict == "fail" and self.known_issue is not None

    @property
    def stale(self) -> bool:
        return self.verdict == "pass" and self.known_issue is not None

    @property
    def troubled(self) -> bool:
        return self.verdict in ("fail", "inconclusive", "error")

    @property
    def blocks(self) -> bool:
        return self.level == "gate" and self.troubled and not self.excused


class Selection(Stored):
    cases: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    keyword: str = ""
    marker: str = ""
    partial: bool = False


class Verdict(Stored):
    format: int = FORMAT
    verdict: Literal["pass", "fail", "inconclusive", "error"]
    summary: str
    boots: int = 0
    replayed: bool = False
    selection: Selection = Field(default_factory=Selection)
    results: tuple[Result, ...] = ()
