"""Draft counts against the approved run's, on the prompts that both runs sent."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from specconform._evidence.run import Selected
from specconform._evidence.traffic import Traffic
from specconform.checks._shared.comparison import CaseInRun
from specconform.checks._shared.measures import Measure, Ratio, Unpaired, paired
from specconform.checks.acceptance.evidence import AcceptanceSample
from specconform.checks.acceptance.units import Unit, counts_by_request, merged, units_of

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
    require_same_requests(test, old, new)
    if len(pairs := _pairs(samples[0].waves, samples[1].waves)) < 2:
        raise Unpaired

    # Counts vary from run to run with the text. On the same text, a difference is the engine's.
    same = [(a, b) for a, b in pairs if a.texts == b.texts and all(a.texts.values())]
    exact = len(same) >= max(2, len(pairs) / 2) and sum(a.steps for a, _ in same) >= _FEWEST_STEPS
    if not exact or len(same) < len(pairs):
        yield from _counts(pairs, exact=False)
    # A few rewritten replies widen the interval over all of them so far that it hides a drop in the rest.
    suffix = "_of_unchanged_replies" if len(same) < len(pairs) else ""
    for each in _counts(same, exact=True) if exact else ():
        yield replace(each, metric=each.metric + suffix, headline=each.headline and not suffix)
    yield from _in_modes(*samples)


def require_same_requests(test: Selected, old: CaseInRun, new: CaseInRun) -> None:
    """Prompts with other settings have the same ids."""
    keys = {"request", "row_settings", "turns", "max_prompt_tokens"}
    then, now = (side.matrix.workloads.get(test.workload or "") for side in (old, new))
    if then and now and then.model_dump(include=keys) != now.model_dump(include=keys):
        raise Unpaired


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


def _pairs(then: Sequence[Traffic], now: Sequence[Traffic]) -> list[tuple[_Unit, _Unit]]:
    """The smallest sets of prompts for which both runs have counts. One may have sent alone what the other batched."""
    if not all(map(counts_by_request, (*then, *now))):  # one run's estimated steps are no match for the other's totals
        sides = [[Unit(wave.replies, wave.drafts) for wave in waves if wave.drafts] for waves in (then, now)]
    else:
        sides = [units_of(then), units_of(now)]
    holding = [{prompt: unit for unit in side for prompt in unit.prompts} for side in sides]
    pairs: dict[frozenset[str], tuple[_Unit, _Unit]] = {}
    for unit in (*sides[0], *sides[1]):
        parts = [{each.prompts: each for prompt in unit.prompts if (each := side.get(prompt))} for side in holding]
        if all(frozenset().union(*side) == unit.prompts for side in parts):
            pairs.setdefault(unit.prompts, (_summed(parts[0].values()), _summed(parts[1].values())))
    return list(pairs.values())


def _summed(units: Iterable[Unit]) -> _Unit:
    whole = merged(units)
    texts = {reply.prompt_id: reply.tokens for reply in whole.replies}
    return _Unit(whole.drafts.steps, whole.drafts.accepted, whole.tokens, texts)


def _in_modes(then: AcceptanceSample, now: AcceptanceSample) -> Iterator[Measure]:
    """Where both runs measured them. They are one small batch each, so a drop only warns."""
    for mode in (mode for mode in now.modes if mode in then.modes):
        if len(pairs := _pairs([then.modes[mode]], [now.modes[mode]])) >= 2:
            found = (each for each in _counts(pairs, exact=False) if each.metric == "tokens_per_step")
            yield from (
                replace(e, metric=f"{mode}_{e.metric}", gates=False, steady=False, headline=False) for e in found
            )
