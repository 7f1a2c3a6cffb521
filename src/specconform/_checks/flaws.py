"""How a check turns the flaws that it saw in single replies into findings, and which of them the baseline excuses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from specconform._checks.judgement import Judgement, draft_figures, shortened, unproven
from specconform._checks.statistics import clearly_more
from specconform._evidence.chat import Answer
from specconform._evidence.traffic import Drafts
from specconform._evidence.verdict import Arm, Figures, Finding
from specconform._matrix import codes

_TEXT_SHOWN = 300


@dataclass(frozen=True)
class Flaw:
    code: str
    summary: str
    lines: tuple[str, ...] = ()  # that show it
    command: str = ""
    count: int = 1
    of: int = 1  # the requests, outputs or values that could have shown a flaw with this code
    kind: str = ""  # its word in the figures `faults` and `engine_faults`
    scope: object = None  # the baseline's flaws excuse only those with the same code and scope
    in_baseline: bool = False

    def finding(self) -> Finding:
        arm: Arm = "both" if self.in_baseline else "speculative"
        return Finding(code=self.code, summary=self.summary, count=self.count, of=max(self.of, self.count), arm=arm)


def baseline_excuses(count: int, of: int, baseline_count: int, baseline_of: int) -> bool:
    """The one rule: a fault is the engine's own if the baseline has it too, and not clearly less often."""
    return baseline_count > 0 and not clearly_more(count, of, baseline_count, baseline_of)


def attribute(ours: Iterable[Flaw], theirs: Iterable[Flaw]) -> list[Flaw]:
    """Marks those of `ours` that the baseline's flaws excuse."""
    ours = list(ours)
    own, baselines = _tally(ours), _tally(theirs)
    excused = {key for key in own.keys() & baselines.keys() if baseline_excuses(*own[key], *baselines[key])}
    return [replace(each, in_baseline=(each.code, each.scope) in excused) for each in ours]


def _tally(flaws: Iterable[Flaw]) -> dict[tuple[str, object], tuple[int, int]]:
    tally: dict[tuple[str, object], tuple[int, int]] = {}
    for flaw in flaws:
        count, _ = tally.get(key := (flaw.code, flaw.scope), (0, 0))
        tally[key] = count + flaw.count, flaw.of
    return tally


def decide(
    check: str, flaws: Sequence[Flaw], passed: str, figures: Figures, smallest_fault: str, doubt: str | None
) -> Judgement:
    """The first flaw with each code stands for the others. A pass needs evidence that could have shown a fault."""
    merged: dict[tuple[str, bool], Flaw] = {}
    for flaw in flaws:
        first = merged.setdefault(key := (flaw.code, flaw.in_baseline), replace(flaw, count=0))
        merged[key] = replace(first, count=first.count + flaw.count)
    shown = sorted(merged.values(), key=lambda flaw: (not flaw.finding().is_red, codes.rank(check, flaw.code)))
    findings, details = tuple(flaw.finding() for flaw in shown), "\n\n".join(map(_show, shown))
    if red := [finding.summary for finding in findings if finding.is_red]:
        return Judgement("fail", "; ".join(red), figures, details, findings, doubt=doubt)
    if doubt:
        return Judgement("inconclusive", doubt, figures, details, findings)
    return Judgement("pass", passed, figures, details, findings, smallest_fault=smallest_fault)


def conclude(
    check: str,
    flaws: Sequence[Flaw],
    drafts: Drafts | None,
    passed: str,
    figures: Figures,
    smallest_fault: str,
    *,
    left_out: Sequence[str] = (),
    doubt: str | None = None,
    warnings: Iterable[Finding] = (),
) -> Judgement:
    """For a check of what happens inside an accepted run."""
    figures = figures | draft_figures(drafts)
    for name, in_baseline in ("faults", False), ("engine_faults", True):
        figures[name] = " ".join(dict.fromkeys(flaw.kind for flaw in flaws if flaw.in_baseline == in_baseline))
    aside = f"; left out: {'; '.join(left_out)}" if left_out else ""
    doubt = reason + aside if (reason := unproven(drafts)) else doubt
    return replace(decide(check, flaws, passed + aside, figures, smallest_fault, doubt), warnings=tuple(warnings))


def drafted(answers: Iterable[Answer]) -> Drafts | None:
    """At least this much: some engines count only in a whole reply."""
    counted = [answer.drafts for answer in answers if answer.drafts]
    return sum(counted, Drafts()) if counted else None


def described(answer: Answer) -> str:
    parts = [f"reasoning {quoted(answer.reasoning)}"] if answer.reasoning else []
    parts += [f"content {quoted(answer.content)}"] if answer.content or not answer.tool_calls else []
    parts += [f"a call of {call.name!r} with {quoted(call.arguments)}" for call in answer.tool_calls]
    return answer.error or ", ".join([*parts, f"finish reason {answer.finish}", f"usage {answer.count}"])


def quoted(text: str) -> str:
    half = _TEXT_SHOWN // 2
    return repr(text) if len(text) <= _TEXT_SHOWN else f"{text[:half]!r} [...] {text[-half:]!r}"


def _show(flaw: Flaw) -> str:
    heading = f"{flaw.code}{' (without speculation too)' if flaw.in_baseline else ''}: {flaw.summary}"
    return "\n  ".join(filter(None, [heading, *flaw.lines, shortened(flaw.command)]))
