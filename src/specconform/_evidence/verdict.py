"""The content of verdict.json."""

from typing import Literal

from pydantic import Field

from specconform._evidence.batches import StoredRequest
from specconform._evidence.run import FORMAT, Exercised, Selected
from specconform._evidence.traffic import Stored

Outcome = Literal["pass", "fail", "inconclusive", "error", "unsupported", "skipped"]
Metric = int | float | str | bool | None | list[float] | list[int]
Metrics = dict[str, Metric]
Arm = Literal["speculative", "both"]
Status = Literal["same", "fixed", "warn", "fail"]

TEMPLATE_DROPS_INPUT = "template_drops_input"
EVERY_CHAT_FAILS = "chat_failed.always"


class Compared(Stored):
    """One metric of a test, or its verdict, in the approved run and in this one."""

    check: str
    workload: str | None = None
    concurrency: int | None = None
    metric: str
    approved: int | float | str
    now: int | float | str
    ratio_interval: list[float] | None = None  # of now over approved
    status: Status


class Example(Stored):
    """One request that shows a finding."""

    summary: str
    lines: tuple[str, ...] = ()  # what came back, beside what should have
    command: str = ""  # for curl
    asked: StoredRequest | None = None
    prompt_text: str = ""
    concurrency: int = 1


class Finding(Stored):
    """One thing that is wrong, and in how many of the requests, outputs or values that could have shown it."""

    code: str
    summary: str
    count: int = 1
    of: int = 1
    arm: Arm = "speculative"
    known_issue: str | None = None
    upstream: str | None = None  # a public bug report that looks like it
    caused_by: str | None = None  # the code of another check's finding that explains it
    bug_report: str | None = None  # relative to the run folder
    example: Example | None = None  # it goes into the bug report, and is not stored

    @property
    def is_red(self) -> bool:
        """What the baseline has too only warns, unless it makes the server useless."""
        return self.arm == "speculative" or self.code in (TEMPLATE_DROPS_INPUT, EVERY_CHAT_FAILS)


class Result(Stored):
    case: str
    check: str
    verdict: Outcome
    level: Literal["gate", "warn", "off"]
    summary: str
    metrics: Metrics = Field(default_factory=dict)
    findings: tuple[Finding, ...] = ()  # the worst first
    workload: str | None = None
    concurrency: int | None = None
    known_issue: str | None = None
    details: str | None = None
    exercised: Exercised | None = None
    left_out: tuple[str, ...] | None = None  # the parts of the check that could not run
    unclear: str | None = None  # what a failed check lacked the evidence to judge, besides its findings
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
    def unexcused(self) -> list[Finding]:
        """The findings that make it fail."""
        return [each for each in self.findings if each.is_red and each.known_issue is None]

    @property
    def follows(self) -> bool:
        """Whether it fails only because of what another check has found."""
        return self.verdict == "fail" and bool(self.unexcused) and all(each.caused_by for each in self.unexcused)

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


class Verdict(Stored):
    format: int = FORMAT
    verdict: Literal["pass", "fail", "inconclusive", "error"]
    summary: str
    boots: int = 0
    finished: bool = True
    replayed: bool = False
    selection: Selection = Field(default_factory=Selection)
    prompts: dict[str, str] = Field(default_factory=dict)  # by workload: their source, and the rows left out
    results: tuple[Result, ...] = ()
