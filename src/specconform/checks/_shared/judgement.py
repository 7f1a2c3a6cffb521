"""What a check returns, and the reasons that every check shares for having nothing to judge."""

from dataclasses import dataclass, field, replace
from typing import Any

from specconform._evidence.run import Exercised, Fault, Recording
from specconform._evidence.traffic import SpecDecodeCounts
from specconform._evidence.verdict import Compared, Finding, Metrics, Outcome
from specconform._matrix.codes import FAULT_CODES

_LONGEST_COMMAND = 6000


@dataclass(frozen=True)
class Judgement:
    verdict: Outcome
    summary: str
    metrics: Metrics = field(default_factory=dict)
    details: str = ""
    findings: tuple[Finding, ...] = ()  # a `fail` has at least one that is red
    warnings: tuple[Finding, ...] = ()
    concurrency: int | None = None
    unclear: str | None = None  # why a `fail` would be no pass even without its findings
    advisory: bool = False  # this result only warns, whatever the check's level
    unfinished: bool = False  # the fault ended the probe, so nothing else that the check looks for was judged
    compared: tuple[Compared, ...] | None = None  # with the approved run
    changes: tuple[str, ...] | None = None
    detection_limit: str = ""  # what a pass would have caught 99 times in 100
    exercised: Exercised | None = None  # by the whole probe, whichever of its tests this is
    left_out: tuple[str, ...] = ()  # the parts of the check that could not run, each as "what (why)"


def failure(code: str, summary: str, metrics: Metrics, details: str = "", count: int = 1, of: int = 1) -> Judgement:
    """A `fail` with one finding."""
    return Judgement("fail", summary, metrics, details, (Finding(code=code, summary=summary, count=count, of=of),))


def warning(code: str, summary: str, count: int = 1, of: int = 1) -> Finding:
    return Finding(code=code, summary=summary, count=count, of=of)


def log_of(fault: Fault) -> str:
    parts = [f"The first request that failed:\n{shortened(fault.request)}"] if fault.request else []
    return "\n".join(parts + ([f"The end of the server's log:\n{fault.log_tail}"] if fault.log_tail else []))


def shortened(command: str) -> str:
    if (over := len(command) - _LONGEST_COMMAND) <= 0:
        return command
    half = _LONGEST_COMMAND // 2
    return f"{command[:half]} [{over:,} characters left out; the run folder has them] {command[-half:]}"


def cut_short(recording: Recording[Any]) -> Judgement:
    """The judgement for a probe of the speculative server that did not run to its end."""
    fault = recording.fault
    if fault is None:
        return Judgement("error", "no evidence was recorded: the run ended before this probe did")
    if fault.kind in ("error", "unsupported"):
        return Judgement("error" if fault.kind == "error" else "unsupported", fault.message, details=log_of(fault))
    found = FAULT_CODES[fault.kind], fault.message
    return replace(failure(*found, {"fault": fault.kind}, log_of(fault), fault.failed, fault.sent), unfinished=True)


def no_baseline(recording: Recording[Any]) -> Judgement:
    """The judgement when the baseline's probe did not finish, which leaves nothing to compare the draft with."""
    judgement = cut_short(recording)
    verdict: Outcome = "inconclusive" if judgement.verdict == "fail" else judgement.verdict
    return Judgement(verdict, f"no baseline to compare with: {judgement.summary}", details=judgement.details)


def untested(drafts: SpecDecodeCounts | None) -> str | None:
    """Why traffic with these counts says nothing about speculation, if so."""
    if drafts is None:
        return "the engine reported no draft counters, so nothing shows that speculation ran"
    if drafts.proposed == 0:
        return "the server drafted nothing, so speculation was not tested"
    return None


def unproven(drafts: SpecDecodeCounts | None) -> str | None:
    """Like `untested`, but it also requires that some draft tokens were accepted."""
    none_accepted = drafts is not None and drafts.accepted == 0
    return untested(drafts) or ("no draft was accepted, so accepted runs were not tested" if none_accepted else None)


def draft_metrics(drafts: SpecDecodeCounts | None) -> Metrics:
    return {"proposed": drafts.proposed if drafts else None, "accepted": drafts.accepted if drafts else None}
