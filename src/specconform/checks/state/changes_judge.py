"""After a route that changes the server's state, drafts and memory are as before. Tokens are judged with the others."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from specconform._base.wording import size
from specconform._evidence.batches import RequestBatch
from specconform._matrix.codes import FAULT_CODES, with_triggers
from specconform._matrix.matrix import Case
from specconform.checks._shared.judgement import log_of
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.violations import Violation, violation
from specconform.checks.drafting.judge import collapsed
from specconform.checks.state.evidence import CHANGES, Changed, Series

TRIGGERS = {kind: f"after_{kind}" for kind in CHANGES}
CODES = (*with_triggers("acceptance_collapse", *TRIGGERS.values()), *with_triggers("memory_leak", *TRIGGERS.values()))
# An allocator takes a step now and then. A leak takes one every time, of at least this share and these bytes.
LEAKING_CYCLES, _LEAST_SHARE, _LEAST_BYTES = 3, 0.005, 2**22
# A server that leaks by itself may leak the drafter's part too, which is no larger than the target's.
_AS_BAD = 2.25


def rises(readings: Sequence[int]) -> int:
    """How many times in a row memory has risen, up to the last reading."""
    risen = [before and now - before >= max(_LEAST_SHARE * before, _LEAST_BYTES) for before, now in pairwise(readings)]
    return len(list(takewhile(bool, reversed(risen))))


def leaks(changed: Changed) -> dict[str, tuple[int, ...]]:
    """The readings that show one, by pool."""
    pools = {"memory": changed.memory, "host memory": changed.host_memory}
    return {name: own[-LEAKING_CYCLES - 1 :] for name, own in pools.items() if rises(own) >= LEAKING_CYCLES}


def has_collapsed(before: RequestBatch, after: RequestBatch) -> bool:
    """Another text may be harder to draft, so only the same one counts."""
    one, other = before.answers[0], after.answers[0]
    same = one.count == other.count and shared_prefix(one.tokens, other.tokens) == min(
        map(len, (one.tokens, other.tokens))
    )
    return bool(same and before.drafts and after.drafts and collapsed(before.drafts.accepted, after.drafts.accepted))


def violations(ours: Series, theirs: Sequence[Changed], case: Case) -> Iterator[Violation]:
    for changed in ours.changes:
        baseline = next((each for each in theirs if each.kind == changed.kind), Changed(kind=changed.kind))
        yield from _failure(changed, baseline)
        yield from _collapse(changed, _comparable(ours, case))
        yield from _leak(changed, baseline)


def left_out(ours: Series, case: Case) -> Iterator[str]:
    drafted = any(batch.drafts and collapsed(batch.drafts.accepted, 0) for batch in _comparable(ours, case))
    for changed in ours.changes:
        what = CHANGES[changed.kind]
        if changed.left_out:
            yield f"{what} ({changed.left_out})"
        elif changed.fault:
            yield f"what follows {what} ({changed.fault.message})"
        else:
            yield from [f"drafts after {what} (too few were accepted before)"] * (not drafted)
            yield from [f"memory after {what} (it was not read)"] * (not all(changed.memory))


def _comparable(series: Series, case: Case) -> Sequence[RequestBatch]:
    """Prompt lookup may have learnt from earlier requests, and rightly forget that. A word cycle needs none."""
    return series.repeated_after_changes[-1:] if case.is_prompt_lookup else series.repeated_after_changes


def _failure(changed: Changed, baseline: Changed) -> Iterator[Violation]:
    fault, theirs = changed.fault, baseline.fault
    if fault and not (theirs and fault.kind == theirs.kind == "error"):  # both arms refuse the route
        code, summary = FAULT_CODES.get(fault.kind, "request_failed"), f"on {CHANGES[changed.kind]}: {fault.message}"
        excused = theirs is not None and (theirs.kind in ("request", "error")) <= (fault.kind in ("request", "error"))
        yield Violation(code, summary, tuple(log_of(fault).splitlines()), kind=changed.kind, in_baseline=excused)


def _collapse(changed: Changed, before: Sequence[RequestBatch]) -> Iterator[Violation]:
    for first, batch in ((first, batch) for first in before for batch in changed.batches):
        answer = batch.answers[0]
        if first.answers[0].asked == answer.asked and has_collapsed(first, batch):
            assert first.drafts and batch.drafts
            summary = f"{batch.kind} has {batch.drafts.accepted} drafts accepted, where it had {first.drafts.accepted}"
            code = f"acceptance_collapse.{TRIGGERS[changed.kind]}"
            yield violation(code, "drafting", summary, answer, of=len(changed.batches))


def _leak(changed: Changed, baseline: Changed) -> Iterator[Violation]:
    theirs, found = leaks(baseline), []
    for pool, own in leaks(changed).items():
        summary = f"{pool} grows every time, on {CHANGES[changed.kind]}: {', '.join(map(size, own))}"
        excused = pool in theirs and own[-1] - own[0] <= _AS_BAD * (theirs[pool][-1] - theirs[pool][0])
        found.append(Violation(f"memory_leak.{TRIGGERS[changed.kind]}", summary, kind="memory", in_baseline=excused))
    # On a CPU the two pools are one.
    yield from sorted(found, key=lambda each: each.in_baseline)[:1]
