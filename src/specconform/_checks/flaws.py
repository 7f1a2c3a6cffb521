"""How the checks of a reply's text turn the flaws that they found into one judgement."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from specconform._checks.judgement import Judgement, draft_figures, shortened, unproven
from specconform._evidence.chat import Answer
from specconform._evidence.traffic import Drafts
from specconform._evidence.verdict import Figures

_TEXT_SHOWN = 300


@dataclass(frozen=True)
class Flaw:
    kind: str  # its name in the figures
    summary: str
    command: str
    replies: tuple[str, ...]  # lines that show it
    engines_own: bool  # the baseline has it too


def conclude(
    flaws: Sequence[Flaw], drafts: Drafts | None, passed: str, figures: Figures, left_out: Sequence[str]
) -> Judgement:
    """Each kind is reported once, by the first flaw of that kind."""
    faults = _first_of_each(flaw for flaw in flaws if not flaw.engines_own)
    own = _first_of_each(flaw for flaw in flaws if flaw.engines_own)
    figures = figures | draft_figures(drafts)
    for name, parts in ("faults", faults), ("engine_faults", own):
        figures[name] = " ".join(flaw.kind for flaw in parts)
    warnings = tuple(f"the engine's own, as the baseline has it too: {flaw.summary}" for flaw in own)
    details = "\n\n".join(map(_show, [*faults, *own]))
    aside = f"; left out: {'; '.join(left_out)}" if left_out else ""
    if faults:
        return Judgement("fail", "; ".join(flaw.summary for flaw in faults), figures, details, warnings)
    if reason := unproven(drafts):
        return Judgement("inconclusive", reason + aside, figures, details, warnings)
    return Judgement("pass", passed + aside, figures, details, warnings)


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


def _first_of_each(flaws: Iterable[Flaw]) -> list[Flaw]:
    first: dict[str, Flaw] = {}
    for flaw in flaws:
        first.setdefault(flaw.kind, flaw)
    return list(first.values())


def _show(flaw: Flaw) -> str:
    heading = f"{flaw.kind}{' (without speculation too)' if flaw.engines_own else ''}: {flaw.summary}"
    return "\n  ".join([heading, *flaw.replies, shortened(flaw.command)])
