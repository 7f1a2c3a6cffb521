"""Draft counts against the approved run's, on the prompts that both runs sent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from specconform._evidence.run import Selected
from specconform._evidence.traffic import Reply, SpecDecodeCounts, total
from specconform.checks._shared.comparison import CaseInRun
from specconform.checks._shared.measures import Measure, Ratio, Unpaired, paired
from specconform.checks.acceptance.evidence import AcceptanceSample

_FEWEST_STEPS = 20  # with fewer, a token or two would make a drop


class _Unit(NamedTuple):
    steps: int
    accepted: int
    tokens: int
    texts: dict[str, tuple[int, ...]]  # by prompt


def measures(test: Selected, old: CaseInRun, new: CaseInRun) -> Iterator[Measure]:
    stored = (side.arms[test.check].speculative.evidence for side in (old, new))
    samples = [s for each in stored if each for s in each.samples if (s.workload, s.concurrency) == test.load]
    if len(samples) < 2 or any(wave.drafts is None for sample in samples for wave in sample.waves):
        return
    by_request = all(total(r.drafts for r in wave.replies) == wave.drafts for s in samples for wave in s.waves)
    then, now = (_units(sample, by_request) for sample in samples)
    if len(shared := [prompts for prompts in then if prompts in now]) < 2:
        raise Unpaired

    pairs = [(then[prompts], now[prompts]) for prompts in shared]
    # Counts vary from run to run with the text. On the same text, a difference is the engine's.
    same = [(a, b) for a, b in pairs if a.texts == b.texts and all(a.texts.values())]
    exact = len(same) >= max(2, len(pairs) / 2) and sum(a.steps for a, _ in same) >= _FEWEST_STEPS
    if not exact or len(same) < len(pairs):
        yield from _counts(pairs, exact=False)
    # A few rewritten replies widen the interval over all of them so far that it hides a drop in the rest.
    suffix = "_of_unchanged_replies" if len(same) < len(pairs) else ""
    for each in _counts(same, exact=True) if exact else ():
        yield replace(each, metric=each.metric + suffix, headline=each.headline and not suffix)


def _counts(pairs: Sequence[tuple[_Unit, _Unit]], *, exact: bool) -> Iterator[Measure]:
    sides = list(zip(*pairs, strict=True))

    def measure(metric: str, top: Callable[[_Unit], int], bottom: Callable[[_Unit], int]) -> list[Measure]:
        ratios: list[Ratio] = [([list(map(top, side))], [list(map(bottom, side))]) for side in sides]
        found = paired(metric, ratios[0], ratios[1])
        return [replace(each, sure=True, relative_margin=0, same_text=True) if exact else each for each in found]

    # Accept length is blind to the steps that had no draft, and may fall because more of them have one.
    overall = measure("tokens_per_step", lambda unit: unit.tokens, lambda unit: max(unit.tokens - unit.accepted, 1))
    if all(any(unit.steps for unit in side) for side in sides):
        for length in measure("accept_length", lambda unit: unit.steps + unit.accepted, lambda unit: unit.steps):
            yield replace(length, headline=True, gates=all(each.loss >= 0 for each in overall))
    yield from (replace(each, gates=True, steady=True, headline=True) for each in overall)
    yield from measure("drafted_share", lambda unit: unit.accepted, lambda unit: unit.tokens)


def _units(sample: AcceptanceSample, by_request: bool) -> dict[frozenset[str], _Unit]:
    """Each request, or each wave where an engine keeps only totals."""
    parts: list[tuple[Sequence[Reply], SpecDecodeCounts | None]]
    if by_request:
        parts = [([reply], reply.drafts) for wave in sample.waves for reply in wave.replies]
    else:
        parts = [(wave.replies, wave.drafts) for wave in sample.waves]
    units = (
        _Unit(drafts.steps, drafts.accepted, sum(r.count for r in replies), {r.prompt_id: r.tokens for r in replies})
        for replies, drafts in parts
        if drafts
    )
    return {frozenset(unit.texts): unit for unit in units}
