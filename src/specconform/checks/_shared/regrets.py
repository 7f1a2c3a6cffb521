"""Which tokens of a greedy output are wrong: those that the baseline would not pick, and its noise does not explain."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from specconform._evidence.scores import Position, Scored, Scores
from specconform._evidence.verdict import Finding
from specconform.checks._shared import noise as noises
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.noise import Noise
from specconform.checks._shared.statistics import detectable_rate
from specconform.checks._shared.violations import baseline_excuses

# The flips that are expected beyond those that the noise foresees, and the chance of a false alarm.
_IN_ONE_OUTPUT = 0.05, 1e-6
_IN_ALL_OUTPUTS = 0.25, 5e-4
_OF_ANY_SIZE = 1, 1e-4
_SURE = 0.9
HIGHEST_JUMP = 12  # nats
_TWO_FOR_ONE = 1.44  # times as many tokens show a fault twice as show it once, 99 times in 100


@dataclass(frozen=True)
class Flip:
    """A token that is not the baseline's choice after the same prefix."""

    index: int
    position: Position

    @property
    def regret(self) -> float:
        return noises.regret(self.position)

    def beyond(self, tolerance: float) -> bool:
        return self.regret > tolerance or not self.position.listed


@dataclass(frozen=True, eq=False)
class Output:
    reference: Scored  # the baseline's own output for the prompt
    scored: Scored

    @property
    def tokens(self) -> tuple[int, ...]:
        return self.scored.tokens

    @cached_property
    def gaps(self) -> list[float]:
        return [lead for position in self.scored.positions if (lead := noises.gap(position)) is not None]

    @cached_property
    def leads(self) -> list[float]:
        """The best token's lead over every other that is listed: wide noise also picks a third or fourth choice."""
        return [position.top[0][1] - logprob for position in self.scored.positions for _, logprob in position.top[1:]]

    @cached_property
    def flips(self) -> list[Flip]:
        parting = shared_prefix(self.tokens, self.reference.tokens)
        return [
            Flip(index, position)
            for index, position in enumerate(self.scored.positions[parting:], start=parting)
            # The first difference counts even if it is an exact tie.
            if index == parting < len(self.reference.tokens) or noises.regret(position) > 0
        ]

    @cached_property
    def distinct_regrets(self) -> list[float]:
        """A reply that loops meets the same near-tie on every turn, which is one piece of luck."""
        return list({self.tokens[max(0, flip.index - 1) : flip.index + 1]: flip.regret for flip in self.flips}.values())

    def wrong_tokens(self, noise: Noise | None, tolerance: float) -> list[Flip]:
        level = level_of_excess([self], noise, _IN_ONE_OUTPUT) if noise else None
        # Small flips that crowd in one output are left to the count over all outputs.
        limit = math.inf if level is None or noise is None else max(level, noise.quantile(0.99), 2 * noise.resolution)
        return [flip for flip in self.flips if flip.beyond(tolerance) or flip.regret >= limit]

    def is_excused(self, wrong: Sequence[Flip], noise: Noise) -> bool:
        """Whether the baseline shows a bug on the same prompt that excuses these wrong tokens."""
        bug = noise.bugs.get(self.scored.prompt_id)
        return bug is not None and baseline_excuses(len(wrong), len(self.tokens), bug.wrong_tokens, bug.tokens)

    def show(self, flip: Flip, tolerance: float) -> list[str]:
        listed, got = flip.position.listed, self.tokens[flip.index]
        regret = f"{flip.regret:.3g}" if listed else f"over {flip.regret:.3g} (the baseline does not even list it)"
        wanted = next(token for token, _ in flip.position.top if token != got)
        token = (
            f"token {flip.index + 1} of {len(self.tokens)} is id {got}, where the baseline picks {wanted}: "
            f"regret {regret}, tolerance {tolerance:.3g}"
        )
        return [token, *self.continuations(flip.index)]

    def continuations(self, index: int) -> list[str]:
        if (excerpt := self.scored.excerpts.get(index)) is None:
            return []
        texts = {"after:": excerpt.before, "baseline:": excerpt.baseline, "speculative:": excerpt.speculative}
        return [f"  {title:13}{text!r}" for title, text in texts.items()]


def shared_prefix(one: Sequence[object], other: Sequence[object]) -> int:
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def outputs_in(scores: Scores) -> dict[tuple[str, tuple[int, ...]], Output]:
    """Every output that was scored, by its prompt id and tokens."""
    every = (*scores.reference.values(), *scores.outputs)
    return {(each.prompt_id, each.tokens): Output(scores.reference[each.prompt_id], each) for each in every}


def level_of_excess(
    outputs: Sequence[Output], noise: Noise, allowance: tuple[float, float] = _IN_ALL_OUTPUTS
) -> float | None:
    """The highest regret that more flips reach than the noise explains, if there is one."""
    regrets = sorted((regret for output in outputs for regret in output.distinct_regrets), reverse=True)
    if len(regrets) < 2:
        return None
    if noise.has_light_tail and regrets[1] > noise.bulk_tolerance:
        return regrets[1]  # one such flip may be a jump that the sample missed, but not two
    gaps = np.array([lead for output in outputs for lead in output.leads])
    for count, level in _counts_by_level(regrets):
        reachable = gaps[gaps >= level - noise.resolution / 16]
        if level > noise.resolution and count > noise.flips_allowed(reachable, *allowance):
            return level
    return None


def _counts_by_level(descending: Sequence[float]) -> Iterator[tuple[int, float]]:
    """Each level that is tested is another chance of a false alarm, so the counts grow geometrically."""
    count = 1
    while count < len(descending):
        count = min(len(descending), math.ceil(count * 1.15))
        yield count, descending[count - 1]


def is_a_lone_jump(wrong: Mapping[Output, Sequence[Flip]], scores: Scores, noise: Noise | None) -> bool:
    """Whether these are all one token, at a place where a chaotic baseline is unsure in some computation of its own."""
    places = {(out, out.tokens[max(0, f.index - 1) : f.index + 1]): f for out, own in wrong.items() for f in own}
    if len(places) != 1 or noise is None or not noise.chaotic:
        return False
    (((output, _), flip),) = places.items()
    if flip.beyond(HIGHEST_JUMP):
        return False
    scored, index = output.scored, flip.index
    views = [flip.position, *scored.rechecks.get(index, ())]
    views += (
        repeat.positions[index - repeat.start]
        for repeat in scores.repeats
        if repeat.prompt_id == scored.prompt_id
        and repeat.start <= index < len(repeat.tokens)
        and repeat.tokens[:index] == scored.tokens[:index]
    )
    best = flip.position.top[0][0]
    return any(noises.position_of(best, view).logprob < math.log(_SURE) for view in views)


def lone_jump_warning(wrong: Mapping[Output, Sequence[Flip]], tolerance: float) -> Finding:
    ((output, (flip, *_)),) = wrong.items()
    summary = (
        f"one token of prompt {output.scored.prompt_id} has a regret of {flip.regret:.3g} nats against a tolerance of "
        f"{tolerance:.3g}; the baseline is unsteady there too, so it counts as noise unless another seed shows more"
    )
    return warning("lone_wrong_token", summary)


def flips_allowed(outputs: Sequence[Output], noise: Noise) -> int:
    return noise.flips_allowed([lead for output in outputs for lead in output.gaps], *_OF_ANY_SIZE)


def over_the_cap(cap: float | None, noise: Noise | None, outputs: Sequence[Output]) -> str | None:
    """Why a pass would rest on a wider tolerance than the matrix allows, if so."""
    regrets = (flip.regret for output in outputs for flip in output.flips)
    if cap is None or noise is None or (needed := max([noise.bulk_tolerance, *regrets])) <= cap:
        return None
    return f"the baseline is too noisy: it needs a tolerance of {needed:.3g} nats, and max_tolerance is {cap:g}"


def smallest_wrong(tolerance: float, tokens: int, noise: Noise | None) -> str:
    chances = round(tokens / _TWO_FOR_ONE) if noise and noise.chaotic else tokens
    return f"a regret over {tolerance:.2g} nats in {detectable_rate(chances)} tokens"


def unfit_baseline(scores: Scores) -> str | None:
    """Why the baseline is no valid reference, if so: two broken arms can agree with each other."""
    if scores.proposed:
        return "the baseline drafted tokens too, so it is no baseline; move the speculative flags to a draft"
    references = scores.reference.values()
    everything = (*references, *scores.repeats, *scores.outputs)
    if not all(math.isfinite(p.logprob) and math.isfinite(noises.regret(p)) for s in everything for p in s.positions):
        return "the baseline's logprobs are not finite: the model is broken without speculation too"
    if not any(len(position.top) > 1 for scored in references for position in scored.positions):
        return "the baseline gave no logprobs"
    if 2 * sum(len(set(scored.tokens)) <= 1 for scored in references) > len(references):
        return "the baseline answers most prompts with a single token, alone or repeated; check the model and template"
    return None


def unreliable_baseline(scores: Scores, noise: Noise) -> str | None:
    if 2 * len(noise.bugs) <= len(scores.reference):
        return None
    return (
        f"the baseline disagrees with itself on {len(noise.bugs)} of {len(scores.reference)} prompts, so it cannot "
        "judge the speculative server: this engine is broken without speculation too"
    )
