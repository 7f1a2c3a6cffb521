"""The figures that two runs are compared on, over the prompts that both sent."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from specconform._checks import speedup
from specconform._checks.contention import CONTENTION
from specconform._checks.regression.side import Side
from specconform._checks.statistics import Estimate, student_t
from specconform._evidence.probes import AcceptanceSample
from specconform._evidence.run import Selected
from specconform._evidence.traffic import Drafts, Reply, total

# A matrix makes dozens of comparisons, so a drop must be well over its 95% margin before it counts.
_SURE_MARGINS = 2
_MARGINS_FOR_99 = 1.2
_MOST_DOUBT = 10  # keeps an interval that says nothing finite
# A quick sample on a CPU is over in seconds, so other work can slow all of it alike, which no interval shows.
_DOUBT_OF_A_BURST = 0.2
_SLOWER = 0.05
_DRIFT = 0.05  # of a speed-up, from one boot to the next
# Nothing cancels the drift of a clock that is not a ratio to the baseline's, so these must fall further to fail.
_LEAST_DROP_IN_PACE, _LEAST_DROP_IN_COLD_RATIO = 0.2, 1 / 3
_FEWEST_STEPS = 20  # with fewer, a token or two would make a drop

PACE = "request_tokens_per_s"
TIMED = ("speedup", PACE)
OVER_ALL_LOADS = "_over_all_loads"
NEED_EVIDENCE = ("acceptance", "speedup", "identity", "stopping")

Column = Sequence[float]
Ratio = tuple[list[Column], list[Column]]  # the product of these columns' sums, over the product of those


@dataclass(frozen=True)
class Measure:
    figure: str
    old: float
    new: float
    gates: bool = False
    interval: Estimate | None = None  # of new over old
    sure: bool = True  # that the difference is not noise
    doubt: float = 0  # the interval's margin, as a share of the ratio
    same_text: bool = False
    steady: bool = False  # so little moved by chance that even a doubtful drop, if large, is no pass
    lower_is_better: bool = False
    any_drop: bool = False
    least_drop: float = 0  # that fails, whatever max_drop

    @property
    def loss(self) -> float:
        """The share by which it got worse."""
        change = self.new / self.old - 1
        return change if self.lower_is_better else -change

    def smallest_drop(self, max_drop: float) -> float:
        """One that would fail 99 times in 100."""
        line = min(1 - max(max_drop, self.least_drop), math.exp(-_SURE_MARGINS * self.doubt))
        return 1 - line * math.exp(-_MARGINS_FOR_99 * self.doubt)


class _Unit(NamedTuple):
    steps: int
    accepted: int
    tokens: int
    texts: dict[str, tuple[int, ...]]  # by prompt


class Unpaired(Exception):
    """The runs have too few prompts in common."""


def paired(figure: str, old: Ratio, new: Ratio, least_doubt: float = 0) -> Iterator[Measure]:
    """Row i of every column is the same prompts. The jackknife leaves out one row at a time."""
    then, now = _with_and_without_each(old), _with_and_without_each(new)
    if then[0] <= 0:
        return
    ratios = np.divide(now, then, out=np.full_like(now, now[0] / then[0]), where=then > 0)
    degrees = len(ratios) - 2
    value, margin = float(ratios[0]), student_t(degrees) * math.sqrt(degrees * ratios[1:].var())
    # On a log scale, where a ratio's noise does not shrink with the ratio.
    doubt = min(max(margin / value, least_doubt), _MOST_DOUBT) if value else 0
    yield _measure(figure, float(then[0]), float(now[0]), doubt)


def _measure(figure: str, old: float, new: float, doubt: float) -> Measure:
    ratio = new / old
    interval = Estimate(ratio, ratio * math.exp(-doubt), ratio * math.exp(doubt))
    sure = ratio == 0 or abs(math.log(ratio)) > _SURE_MARGINS * doubt
    return Measure(figure, old, new, interval=interval, sure=sure, doubt=doubt)


def _with_and_without_each(ratio: Ratio) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    top, bottom = (np.prod([sum(c) - np.array([0, *c], float) for c in columns], axis=0) for columns in ratio)
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)  # type: ignore[no-any-return]


def _acceptance(test: Selected, old: Side, new: Side) -> Iterator[Measure]:
    samples = [
        sample
        for side in (old, new)
        if (evidence := side.arms[test.check].speculative.evidence)
        for sample in evidence.samples
        if (sample.workload, sample.concurrency) == (test.workload, test.concurrency)
    ]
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
    yield from (replace(each, figure=each.figure + suffix) for each in (_counts(same, exact=True) if exact else ()))


def _counts(pairs: Sequence[tuple[_Unit, _Unit]], *, exact: bool) -> Iterator[Measure]:
    sides = list(zip(*pairs, strict=True))

    def measure(figure: str, top: Callable[[_Unit], int], bottom: Callable[[_Unit], int]) -> list[Measure]:
        ratios: list[Ratio] = [([list(map(top, side))], [list(map(bottom, side))]) for side in sides]
        found = paired(figure, ratios[0], ratios[1])
        return [replace(each, sure=True, doubt=0, same_text=True) if exact else each for each in found]

    # Accept length is blind to the steps that had no draft, and may fall because more of them have one.
    overall = measure("tokens_per_step", lambda unit: unit.tokens, lambda unit: max(unit.tokens - unit.accepted, 1))
    if all(any(unit.steps for unit in side) for side in sides):
        for length in measure("accept_length", lambda unit: unit.steps + unit.accepted, lambda unit: unit.steps):
            yield replace(length, gates=all(each.loss >= 0 for each in overall))
    yield from (replace(each, gates=True, steady=True) for each in overall)
    yield from measure("drafted_share", lambda unit: unit.accepted, lambda unit: unit.tokens)


def _units(sample: AcceptanceSample, by_request: bool) -> dict[frozenset[str], _Unit]:
    """Each request, or each wave where an engine keeps only totals."""
    parts: list[tuple[Sequence[Reply], Drafts | None]] = [(wave.replies, wave.drafts) for wave in sample.waves]
    if by_request:
        parts = [([reply], reply.drafts) for wave in sample.waves for reply in wave.replies]
    units = (
        _Unit(drafts.steps, drafts.accepted, sum(r.count for r in replies), {r.prompt_id: r.tokens for r in replies})
        for replies, drafts in parts
        if drafts
    )
    return {frozenset(unit.texts): unit for unit in units}


def _speedup(test: Selected, old: Side, new: Side) -> Iterator[Measure]:
    assert test.workload and test.concurrency
    arms = []
    for side in old, new:
        both = side.arms[test.check]
        ours = speedup.deciding(both, test.workload, test.concurrency)
        theirs = both.baseline.evidence.of(test.workload, test.concurrency) if both.baseline.evidence else None
        # Without that figure, the check itself did not trust these timings.
        if not ours or not theirs or "speedup" not in side.results[test].figures:
            return
        arms += [ours.replies, theirs.replies]
    shared = set.intersection(*({reply.prompt_id for reply in replies if not reply.error} for replies in arms))
    if not shared:
        raise Unpaired
    blocks = [speedup.blocks([r for r in replies if r.prompt_id in shared], test.concurrency) for replies in arms]
    if (count := min(map(len, blocks))) < 2:
        raise Unpaired
    rates = [([block.tokens for block in arm[:count]], [block.seconds for block in arm[:count]]) for arm in blocks]
    then, then_plain, now, now_plain = rates

    def over(ours: tuple[Column, Column], theirs: tuple[Column, Column]) -> Ratio:
        return [ours[0], theirs[1]], [ours[1], theirs[0]]

    brief = any((side.matrix.file.device, side.matrix.file.profile) == ("cpu", "quick") for side in (old, new))
    doubt = _DOUBT_OF_A_BURST if brief else 0
    # Seconds are summed over requests that ran side by side, so this is the pace of one request.
    pace = list(paired(PACE, ([then[0]], [then[1]]), ([now[0]], [now[1]]), doubt))
    for ratio in paired("speedup", over(then, then_plain), over(now, now_plain), doubt):
        # If only the baseline has got faster, what is deployed is no worse.
        yield replace(ratio, gates=any(each.loss > _SLOWER for each in pace))
    yield from (replace(each, gates=True, least_drop=_LEAST_DROP_IN_PACE) for each in pace)


def lost_while_disturbed(test: Selected, old: Side, new: Side) -> float:
    """The share of its throughput, if that would fail on clocks that could be trusted."""
    if test.check != "speedup" or test not in old.results or old.machine != new.machine or new.case.engine.url:
        return 0
    then, now = (side.results[test].figures for side in (old, new))
    match then.get("output_tokens_per_s"), now.get("output_tokens_per_s"):
        case float(before), float(after) if "speedup" in then and CONTENTION in now:
            return loss if (loss := 1 - after / before) > _LEAST_DROP_IN_PACE else 0
    return 0


def over_all_loads(loads: Sequence[Measure]) -> Measure:
    """A geometric mean in which a noisy load counts for less. Over several loads, the machine's drift evens out."""
    doubts = np.array([each.doubt for each in loads])
    weights = (precisions := 1 / (doubts**2 + _DRIFT**2)) / precisions.sum()
    old, new = np.exp(weights @ np.log([(each.old, each.new) for each in loads])).tolist()
    doubt = float(max(doubts.min(), np.linalg.norm(weights * doubts)))
    gates = 2 * sum(each.gates for each in loads) >= len(loads)
    overall = _measure(loads[0].figure + OVER_ALL_LOADS, old, new, doubt)
    return replace(overall, gates=gates, least_drop=loads[0].least_drop)


def _cold_start(test: Selected, old: Side, new: Side) -> Iterator[Measure]:
    then, now = (side.results[test].figures for side in (old, new))
    match then.get("ratio"), now.get("ratio"), then.get("ratio_interval"), now.get("ratio_interval"):
        case float(before), float(after), [low, _], [_, high] if before:
            slow = any(finding.code == "slow_start" for finding in new.results[test].findings)
            yield Measure("cold_ratio", before, after, slow, sure=high < low, least_drop=_LEAST_DROP_IN_COLD_RATIO)


def _memory(test: Selected, old: Side, new: Side) -> Iterator[Measure]:
    then, now = (side.results[test].figures for side in (old, new))

    def measure(figure: str, **kind: Any) -> Iterator[Measure]:
        before, after = then.get(figure), now.get(figure)
        if isinstance(before, int) and isinstance(after, int) and before:
            yield Measure(figure, before, after, **kind)

    if "highest_safe_concurrency" in now:
        now = now | {"highest_safe_concurrency": now["highest_safe_concurrency"] or 0}
    # If the check passes, it is the ladder that has been shortened.
    yield from measure("highest_safe_concurrency", gates=new.results[test].verdict == "fail", any_drop=True)
    yield from measure("kv_tokens")
    over = any(finding.code.startswith("over_ceiling") for finding in new.results[test].findings)
    if all(then.get(key) == now.get(key) for key in ("ladder", "source")):
        yield from measure("peak_bytes", lower_is_better=True, gates=over)


def of(test: Selected, old: Side, new: Side) -> list[Measure]:
    """The most telling first. Counts carry from one machine to another; clocks and memory do not."""
    shapes = (side.matrix.workloads.get(test.workload or "") for side in (old, new))
    if len({(each.input_tokens, each.output_tokens) for each in shapes if each}) > 1:
        raise Unpaired
    measurers = {"acceptance": _acceptance}
    if old.machine == new.machine:
        measurers |= {"speedup": _speedup, "cold_start": _cold_start, "memory": _memory}
    found = list(measurers[test.check](test, old, new)) if test.check in measurers else []
    if test.check == "speedup" and (old.case.engine.url or new.case.engine.url):
        return [replace(each, gates=False) for each in found]  # its hardware is unknown: ours is only the client's
    return found


def changed_outputs(old: Side, new: Side) -> tuple[list[str], int]:
    """The prompts whose greedy output differs, and how many were compared. In a batch it differs by itself."""
    written = []
    for side in old, new:
        outputs = side.arms["identity"].speculative.evidence if "identity" in side.arms else None
        alone = (phase for phase in (outputs.phases if outputs else ()) if phase.concurrency == 1)
        written.append({r.prompt_id: r for phase in alone for r in phase.replies if not r.error})
    then, now = written
    pairs = [(then[name], now[name]) for name in then if name in now]
    # Only as far as both go: a limit may differ, and a lost tail is for the other checks to report.
    differing = [a.prompt_id for a, b in pairs if any(x != y for x, y in zip(a.tokens, b.tokens, strict=False))]
    return differing, len(pairs)
