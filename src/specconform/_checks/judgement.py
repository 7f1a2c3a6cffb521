"""What a check returns, and the reasons that every check shares for having nothing to judge."""

from dataclasses import dataclass, field, replace
from typing import Any

from specconform._evidence.run import Fault, Recording
from specconform._evidence.traffic import Drafts
from specconform._evidence.verdict import Figure, Figures, Finding, Outcome

_LONGEST_COMMAND = 6000
FAULT_CODES = {
    "boot": "boot_failed",
    "crash": "crash",
    "stall": "hang",
    "watchdog": "watchdog",
    "request": "request_failed",
}


@dataclass(frozen=True)
class Judgement:
    verdict: Outcome
    summary: str
    figures: Figures = field(default_factory=dict)
    details: str = ""
    findings: tuple[Finding, ...] = ()  # a `fail` has at least one that is red
    warnings: tuple[Finding, ...] = ()
    concurrency: int | None = None
    doubt: str | None = None  # why a `fail` would be no pass even without its findings
    advisory: bool = False  # this result only warns, whatever the check's level
    unfinished: bool = False  # the fault ended the probe, so nothing else that the check looks for was judged
    smallest_fault: str = ""  # what a pass would have caught 99 times in 100


def failure(code: str, summary: str, figures: Figures, details: str = "", count: int = 1, of: int = 1) -> Judgement:
    """A `fail` with one finding."""
    return Judgement("fail", summary, figures, details, (Finding(code=code, summary=summary, count=count, of=of),))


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
    """For a probe of the speculative server that did not run to its end."""
    fault = recording.fault
    if fault is None:
        return Judgement("error", "no evidence was recorded: the run ended before this probe did")
    if fault.kind in ("error", "unsupported"):
        return Judgement("error" if fault.kind == "error" else "unsupported", fault.message, details=log_of(fault))
    found = FAULT_CODES[fault.kind], fault.message
    return replace(failure(*found, {"fault": fault.kind}, log_of(fault), fault.failed, fault.sent), unfinished=True)


def no_baseline(recording: Recording[Any]) -> Judgement:
    """The same for the baseline: that says nothing against the draft, but leaves nothing to compare it with."""
    judgement = cut_short(recording)
    verdict: Outcome = "inconclusive" if judgement.verdict == "fail" else judgement.verdict
    return Judgement(verdict, f"no baseline to compare with: {judgement.summary}", details=judgement.details)


def after_a_slow_boot(second: Judgement, first_ratio: Figure) -> Judgement:
    """The second boot decides, and the first is not forgotten."""
    second = replace(second, figures=second.figures | {"first_boot_ratio": first_ratio})
    if second.verdict == "pass":
        slow = warning("slow_first_boot", f"the first boot was slow ({first_ratio}x), but a second was not")
        return replace(second, warnings=(*second.warnings, slow))
    return replace(second, summary=f"{second.summary}; this is a second boot, and the first gave {first_ratio}x")


def untested(drafts: Drafts | None) -> str | None:
    """Why traffic with these counts says nothing about speculation, if so."""
    if drafts is None:
        return "the engine reported no draft counters, so nothing shows that speculation ran"
    if drafts.proposed == 0:
        return "the server drafted nothing, so speculation was not tested"
    return None


def unproven(drafts: Drafts | None) -> str | None:
    """The same for a check of what happens inside an accepted run."""
    none_accepted = drafts is not None and drafts.accepted == 0
    return untested(drafts) or ("no draft was accepted, so accepted runs were not tested" if none_accepted else None)


def draft_figures(drafts: Drafts | None) -> Figures:
    return {"proposed": drafts.proposed if drafts else None, "accepted": drafts.accepted if drafts else None}
