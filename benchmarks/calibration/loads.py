"""Resamples counts and clocks, with a fault planted or none.

The probes' own rules say how many requests to draw, and the checks' own rules when to boot a second time.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.calibration.draw import Draw, changed, evidence_of
from benchmarks.calibration.runs import Judged, judge
from specconform._evidence.run import Recording, Selected
from specconform._evidence.traffic import Reply, SpecDecodeCounts, Traffic, total
from specconform._matrix.checks import EVERY_WORKLOAD, CheckSettings
from specconform._matrix.matrix import Case
from specconform._probing.workload_sender import joined
from specconform.checks.acceptance.evidence import Acceptance, AcceptanceSample
from specconform.checks.acceptance.probe import sample_until_clear, wave_width
from specconform.checks.acceptance.settings import AcceptanceSettings
from specconform.checks.acceptance.units import counts_by_request
from specconform.checks.cold_start import judge as cold_start_check
from specconform.checks.cold_start.evidence import ColdStart
from specconform.checks.cold_start.probe import time_until_clear
from specconform.checks.cold_start.settings import ColdStartSettings
from specconform.checks.speedup import judge as speedup_check
from specconform.checks.speedup.evidence import Speeds, SpeedSample
from specconform.checks.speedup.probe import sample_until_tight
from specconform.checks.speedup.settings import SpeedupSettings

# Where the defaults do not fit a set-up, a floor lies at this share of what the real run measured.
FLOOR = 0.8


def cold_start(draw: Draw, slowdown: float = 1) -> Judged:
    case, arms = draw.real.case, draw.recorded.arms

    def boot(recording: Recording[ColdStart], slowdown: float) -> Recording[ColdStart]:
        real: ColdStart = evidence_of(recording)
        luck = draw.luck("prompts")
        first, *later = real.cold.replies  # the very first is like no other
        cold = changed(real.cold, replies=_slowed([first, *luck.choices(later, k=len(later))], slowdown))
        warm = [reply for wave in real.warm for reply in wave.replies]

        def send(indices: range) -> Traffic:
            return changed(real.warm[0], replies=tuple(luck.choices(warm, k=len(indices)))) if indices.start else cold

        *_, evidence = time_until_clear(draw.real.job, send)
        return changed(recording, evidence=evidence)

    again = arms.second_boot or draw.boots()[-1].arms.speculative
    arms = replace(
        arms, speculative=boot(arms.speculative, slowdown), baseline=boot(arms.baseline, 1), second_boot=None
    )
    if cold_start_check.needs_second_boot(arms, case.settings(ColdStartSettings)):
        arms = replace(arms, second_boot=boot(again, slowdown))
    return judge(case, draw.test, arms)


def acceptance(draw: Draw, drop: float = 0, *, rewritten: float = 0, near_floor: bool = False) -> Judged:
    """`rewritten` is the share of replies whose text an upgrade changed so far that they count like any other."""
    case, (name, concurrency) = draw.real.case, _load(draw.test)
    if near_floor:
        floor = max(1, FLOOR * draw.metric("length"))
        case = _limited(case, acceptance=AcceptanceSettings(min_length={EVERY_WORKLOAD: floor}))
    samples: list[AcceptanceSample] = [
        sample
        for boot in draw.boots()
        for sample in evidence_of(boot.arms.speculative).samples
        if (sample.workload, sample.concurrency) == (name, concurrency)
    ]
    recorded = [_one_by_one(sample.waves) if concurrency == 1 else sample.waves for sample in samples]
    waves = recorded[0][: min(map(len, recorded))]
    drafts = total(wave.drafts for wave in waves) or SpecDecodeCounts()
    lost = drafts.steps * drop / (1 - drop) / max(drafts.accepted, 1)
    prompts, luck = draw.luck("prompts"), draw.luck("fault")

    by_request = all(map(counts_by_request, waves))

    def drawn(number: int) -> Traffic:
        wave = prompts.choice(waves)
        wave = luck.choice(waves) if luck.random() < rewritten else wave
        return _thinned(changed(wave, replies=_renamed(wave.replies, number * concurrency)), lost, luck)

    def send(numbers: range) -> Iterator[Traffic]:
        while numbers:
            width = wave_width(draw.real.job, name, numbers.start, by_request=by_request) if concurrency == 1 else 1
            yield joined([drawn(number) for number in numbers[:width]])
            numbers = numbers[width:]

    sample = sample_until_clear(replace(draw.real.job, case=case), name, concurrency, send)
    arms = draw.recorded.arms
    return judge(
        case, draw.test, replace(arms, speculative=changed(arms.speculative, evidence=Acceptance(samples=(sample,))))
    )


def _one_by_one(waves: Sequence[Traffic]) -> Sequence[Traffic]:
    """The requests whose own counts are known."""
    own = ((wave, reply) for wave in waves for reply in wave.replies if len(wave.replies) == 1 or reply.drafts)
    return [wave if len(wave.replies) == 1 else changed(wave, replies=(r,), drafts=r.drafts) for wave, r in own]


def _thinned(wave: Traffic, chance: float, luck: random.Random) -> Traffic:
    """Each accepted token is lost with that chance, and then takes a step of its own."""

    def thin(drafts: SpecDecodeCounts) -> SpecDecodeCounts:
        lost = sum(luck.random() < chance for _ in range(drafts.accepted))
        proposed = drafts.proposed + lost * drafts.proposed // max(drafts.steps, 1)
        return SpecDecodeCounts(steps=drafts.steps + lost, proposed=proposed, accepted=drafts.accepted - lost)

    if not chance or wave.drafts is None:
        return wave
    if total(reply.drafts for reply in wave.replies) != wave.drafts:
        return changed(wave, drafts=thin(wave.drafts))
    replies = tuple(changed(reply, drafts=thin(reply.drafts)) for reply in wave.replies if reply.drafts)
    return changed(wave, replies=replies, drafts=total(reply.drafts for reply in replies))


def speedup(draw: Draw, drop: float = 0, *, near_floor: bool = False) -> Judged:
    """Where it gates by default, it gets a floor that so small a model can reach."""
    case, (name, concurrency), arms = draw.real.case, _load(draw.test), draw.recorded.arms
    if near_floor or (case.device == "gpu" and not case.is_prompt_lookup):
        floor = FLOOR * draw.metric("speedup")
        case = _limited(case, speedup=SpeedupSettings(min_ratio={EVERY_WORKLOAD: floor}, gate_up_to=1))
    real = [evidence_of(boot.arms.speculative).of(name, concurrency) for boot in draw.boots()]
    starts = range(0, min(len(sample.replies) for sample in real), concurrency)
    luck, picks = draw.luck("prompts"), list[int]()

    def rounds(sample: SpeedSample, indices: range, slowdown: float) -> Iterator[Traffic]:
        """Requests that ran side by side are drawn together."""
        picks.extend(luck.choices(starts, k=max(0, indices.stop // concurrency - len(picks))))
        everything, blocks = sample.replies, picks[indices.start // concurrency : indices.stop // concurrency]
        replies = itertools.chain.from_iterable(everything[start : start + concurrency] for start in blocks)
        like = max(sample.rounds, key=lambda each: each.drafts.proposed if each.drafts else 0)
        yield changed(like, replies=_slowed(_renamed(list(replies), indices.start), slowdown))

    slowdown = 1 / (1 - drop)
    ours = sample_until_tight(draw.real.job, name, concurrency, lambda indices, _: rounds(real[0], indices, slowdown))

    def repeated(sample: SpeedSample, slowdown: float) -> Recording[Speeds]:
        edges = [0, *itertools.accumulate(len(each.replies) for each in ours.rounds)]
        again = (each for span in itertools.pairwise(edges) for each in rounds(sample, range(*span), slowdown))
        return Recording(evidence=Speeds(samples=(changed(sample, rounds=tuple(again)),)), finished=True)

    baseline = repeated(evidence_of(arms.baseline).of(name, concurrency), 1)
    arms = replace(arms, speculative=changed(arms.speculative, evidence=Speeds(samples=(ours,))), baseline=baseline)
    if draw.second_boot:
        again = evidence_of(draw.second_boot.tests[draw.test].arms.speculative).of(name, concurrency)
        return judge(case, draw.test, replace(arms, second_boot=repeated(again, slowdown)))
    judged = judge(case, draw.test, arms := replace(arms, second_boot=None))
    if judged.result.blocks and speedup_check.to_confirm(arms, case, [(name, concurrency)]):
        return judge(case, draw.test, replace(arms, second_boot=repeated(real[-1], slowdown)))
    return judged


def memory(draw: Draw, failing: float = 0) -> Judged:
    arms, luck = draw.recorded.arms, draw.luck("fault")
    *lower, top = (ladder := evidence_of(arms.speculative)).rungs
    replies = tuple(
        changed(reply, error="planted") if luck.random() < failing else reply for reply in top.traffic.replies
    )
    ladder = changed(ladder, rungs=(*lower, changed(top, traffic=changed(top.traffic, replies=replies))))
    return judge(draw.real.case, draw.test, replace(arms, speculative=changed(arms.speculative, evidence=ladder)))


def _load(test: Selected) -> tuple[str, int]:
    assert test.workload and test.concurrency
    return test.workload, test.concurrency


def _limited(case: Case, **limits: CheckSettings) -> Case:
    return replace(case, checks=case.checks.model_copy(update=limits))


def _renamed(replies: Sequence[Reply], first: int) -> tuple[Reply, ...]:
    """A prompt that is drawn twice stands for two prompts."""
    return tuple(changed(reply, prompt_id=str(number)) for number, reply in enumerate(replies, start=first))


def _slowed(replies: Sequence[Reply], factor: float) -> tuple[Reply, ...]:
    return tuple(reply if factor == 1 else changed(reply, seconds=reply.seconds * factor) for reply in replies)
