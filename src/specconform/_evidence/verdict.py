"""The content of verdict.json."""

from typing import Literal

from pydantic import Field

from specconform._evidence.run import FORMAT, Selected
from specconform._evidence.traffic import Stored

Outcome = Literal["pass", "fail", "inconclusive", "error", "unsupported", "skipped"]
Figure = int | float | str | bool | None | list[float] | list[int]
Figures = dict[str, Figure]
Status = Literal["same", "fixed", "warn", "fail"]


class Compared(Stored):
    """One figure of a test, or its verdict, in the approved run and in this one."""

    check: str
    workload: str | None = None
    concurrency: int | None = None
    figure: str
    approved: int | float | str
    now: int | float | str
    ratio_interval: list[float] | None = None  # of now over approved
    status: Status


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
    compared: tuple[Compared, ...] | None = None
    changes: tuple[str, ...] | None = None  # to the image, version, flags and so on, since the approved run

    @property
    def test(self) -> Selected:
        # Without a workload, the concurrency is only where a failure came.
        concurrency = self.concurrency if self.workload else None
        return Selected(case=self.case, check=self.check, workload=self.workload, concurrency=concurrency)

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
    shard: str | None = None
    partial: bool = False
    approved_verdict: str | None = None  # this and the next are of the run that this one was compared with
    approved_partial: bool | None = None


class Verdict(Stored):
    format: int = FORMAT
    verdict: Literal["pass", "fail", "inconclusive", "error"]
    summary: str
    boots: int = 0
    finished: bool = True
    replayed: bool = False
    selection: Selection = Field(default_factory=Selection)
    results: tuple[Result, ...] = ()
