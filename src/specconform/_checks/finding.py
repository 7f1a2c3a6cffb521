"""What a check returns, and the reasons that every check shares for having nothing to judge."""

from dataclasses import dataclass, field
from typing import Any

from specconform._evidence.run import Fault, Recording
from specconform._evidence.traffic import Drafts
from specconform._evidence.verdict import Figures, Outcome


@dataclass(frozen=True)
class Finding:
    verdict: Outcome
    summary: str
    figures: Figures = field(default_factory=dict)
    details: str = ""
    warnings: tuple[str, ...] = ()
    concurrency: int | None = None
    excusable: bool = True  # by a known issue


def log_of(fault: Fault) -> str:
    return f"The end of the server's log:\n{fault.log_tail}" if fault.log_tail else ""


def cut_short(recording: Recording[Any]) -> Finding:
    """For a probe of the speculative server that did not run to its end."""
    fault = recording.fault
    if fault is None:
        return Finding("error", "no evidence was recorded: the run ended before this probe did")
    if fault.kind in ("error", "unsupported"):
        return Finding("error" if fault.kind == "error" else "unsupported", fault.message, details=log_of(fault))
    return Finding("fail", fault.message, {"fault": fault.kind}, log_of(fault), excusable=fault.kind != "boot")


def no_baseline(recording: Recording[Any]) -> Finding:
    """The same for the baseline: that says nothing against the draft, but leaves nothing to compare it with."""
    finding = cut_short(recording)
    verdict: Outcome = "inconclusive" if finding.verdict == "fail" else finding.verdict
    return Finding(verdict, f"no baseline to compare with: {finding.summary}", details=finding.details)


def untested(drafts: Drafts | None) -> str | None:
    """Why traffic with these counts says nothing about speculation, if so."""
    if drafts is None:
        return "the engine reported no draft counters, so nothing shows that speculation ran"
    if drafts.proposed == 0:
        return "the server drafted nothing, so speculation was not tested"
    return None


def draft_figures(drafts: Drafts | None) -> Figures:
    return {"proposed": drafts.proposed if drafts else None, "accepted": drafts.accepted if drafts else None}
