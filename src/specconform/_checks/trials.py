"""What the checks of trials share."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from specconform._checks.flaws import Flaw
from specconform._checks.judgement import Judgement
from specconform._evidence.trials import Answer, Trial


def slug(words: str) -> str:
    return re.sub(r"\W+", "_", words.removeprefix("a "))


def flaw(kind: str, summary: str, answer: Answer, *lines: str) -> Flaw:
    return Flaw(slug(kind), summary, answer.command, (f"prompt {answer.asked.prompt_id}", *lines), engines_own=False)


def blamed(ours: Iterable[Flaw], theirs: Iterable[Flaw]) -> list[Flaw]:
    """A kind of flaw that the baseline has too is the engine's own."""
    own = {each.kind for each in theirs}
    return [replace(each, engines_own=each.kind in own) for each in ours]


def failed_requests(trials: Iterable[Trial]) -> Iterator[Flaw]:
    for trial in trials:
        if (fault := trial.rejection) and fault.kind == "request":
            log = ("the end of the server's log:", *fault.log_tail.splitlines())
            yield Flaw(slug(f"failed {trial.kind}"), f"{trial.kind}: {fault.message}", fault.request, log, False)


def refusals(trials: Iterable[Trial]) -> dict[str, str]:
    """What the server said to each kind of request that it turned down. That is its right."""
    return {t.kind: t.rejection.message for t in trials if t.rejection and t.rejection.kind == "error"}


def qualified(
    judgement: Judgement, smallest_fault: str, doubt: str | None = None, warnings: Iterable[str] = ()
) -> Judgement:
    """A pass stands only if there is no doubt that the evidence could have shown a fault."""
    judgement = replace(judgement, warnings=(*judgement.warnings, *warnings))
    if judgement.verdict != "pass":
        return judgement
    if doubt:
        return replace(judgement, verdict="inconclusive", summary=doubt)
    return replace(judgement, smallest_fault=smallest_fault)
