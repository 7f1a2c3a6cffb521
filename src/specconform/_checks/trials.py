"""What the checks of trials share."""

import re
from collections.abc import Iterable, Iterator, Sequence

from specconform._checks.flaws import Flaw
from specconform._evidence.trials import Answer, Trial


def fault_word(stored_kind: str) -> str:
    """The word in the figure `faults` for a trial's stored kind."""
    return re.sub(r"\W+", "_", stored_kind.removeprefix("a "))


def flaw(
    code: str, kind: str, summary: str, answer: Answer, *lines: str, count: int = 1, of: int = 1, scope: object = None
) -> Flaw:
    shown = f"prompt {answer.asked.prompt_id}", *lines
    return Flaw(code, summary, shown, answer.command, count, of, fault_word(kind), scope)


def failed_requests(trials: Sequence[Trial]) -> Iterator[Flaw]:
    requests = sum(len(trial.answers) for trial in trials)
    for trial in trials:
        if (fault := trial.rejection) and fault.kind == "request":
            log = ("the end of the server's log:", *fault.log_tail.splitlines())
            summary, count = f"{trial.kind}: {fault.message}", max(1, len(trial.traffic.failed))
            kind = fault_word(f"failed {trial.kind}")
            yield Flaw("request_failed", summary, log, fault.request, count, requests, kind, trial.kind)


def refusals(trials: Iterable[Trial]) -> dict[str, str]:
    """What the server said to each kind of request that it turned down. That is its right."""
    return {t.kind: t.rejection.message for t in trials if t.rejection and t.rejection.kind == "error"}
