"""Tokens that were sampled at a temperature between 0 and 1, as most traffic is."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from specconform._evidence.scores import Position
from specconform.checks._shared import e_value_test
from specconform.checks._shared.noise import Noise
from specconform.checks._shared.statistics import poisson_limit
from specconform.checks._shared.violations import Violation, violation
from specconform.checks.sampling.escapes import FALSE_ALARMS
from specconform.checks.sampling.evidence import ORDINARY
from specconform.checks.sampling.tokens import LISTED, Token, odds_error

_RARITIES = (1e-4, 1e-2, 1e-1)
_ROUNDING = 1e-4  # of the listed probabilities' sum
_UNKNOWN_MOVE = 0.2  # nats, where the noise was not measured
_UNFORESEEN, _UNFORESEEN_IN_NOISE = 0.05, 1


def violations(tokens: Sequence[Token], noise: Noise | None) -> Iterator[Violation]:
    """Garbage also skews the distribution, so it comes first and alone."""
    viewed = [(token, token.position) for token in tokens if token.position and len(token.position.top) >= LISTED]
    if found := viewed and (_garbage(viewed, noise) or _skew(viewed, noise)):
        yield found


def tail_chance(position: Position, temperature: float) -> float:
    """An upper bound on the chance of drawing this token or a less likely one. A cut-off only lowers it."""
    best, last = position.top[0][1], position.top[-1][1]
    weights = [(logprob, math.exp((logprob - best) / temperature)) for _, logprob in position.top]
    # The tokens that are not listed weigh most if each is as likely as it can be.
    unlisted = max(0, 1 - sum(math.exp(logprob) for logprob, _ in weights)) + _ROUNDING
    highest = min(position.logprob, last)
    tail = unlisted * math.exp((highest - best) * (1 / temperature - 1) - best)
    tail += sum(weight for logprob, weight in weights if logprob <= position.logprob)
    return tail / sum(weight for _, weight in weights)


def _garbage(viewed: Sequence[tuple[Token, Position]], noise: Noise | None) -> Violation | None:
    chances = [tail_chance(position, token.sampling.temperature) for token, position in viewed]
    temperatures = [token.sampling.temperature for token, _ in viewed]
    moves = noise.moves if noise else np.array([_UNKNOWN_MOVE])
    unforeseen = _UNFORESEEN if noise and noise.has_light_tail else _UNFORESEEN_IN_NOISE
    # All temperatures together, and each by itself.
    groups = [set(temperatures), *({each} for each in sorted(set(temperatures)))]
    for rarity in _RARITIES:
        # Noise multiplies a token's chance, and an unlikely token's logit may move twice as far as those measured.
        rates = {each: np.minimum(rarity * np.cosh(np.minimum(2 * moves / each, 50)), 1).mean() for each in groups[0]}
        for group in groups:
            own = [index for index, each in enumerate(temperatures) if each in group]
            rare = [index for index in own if chances[index] <= rarity]
            expected = unforeseen + sum(rates[temperatures[index]] for index in own)
            if len(rare) > expected and len(rare) > _limit(expected, len(groups) * len(_RARITIES)):
                token, _ = viewed[min(rare, key=chances.__getitem__)]
                at = _named({temperatures[index] for index in rare})
                summary = f"{len(rare)} of {len(own):,} tokens sampled at {at} are ones that the baseline would draw "
                summary += f"once in {1 / rarity:,.0f} times at most, "
                summary += f"like token {token.index + 1} of a reply, id {token.id}"
                return violation("wrong_token.sampled", ORDINARY, summary, token.answer, count=len(rare), of=len(own))
    return None


def _limit(expected: float, tests: int) -> float:
    """The Poisson terms underflow for a large mean, where six standard deviations are as rare."""
    return poisson_limit(expected, FALSE_ALARMS / tests) if expected < 500 else expected + 6 * math.sqrt(expected)


def _skew(viewed: Sequence[tuple[Token, Position]], noise: Noise | None) -> Violation | None:
    """Among the best few, the chances are known at any temperature."""
    events: dict[float, list[e_value_test.Event]] = {}
    for token, position in viewed:
        top, temperature = position.top[:LISTED], token.sampling.temperature
        # A reply's first token comes from the prompt, never from a draft.
        if token.index and token.sampling.top_p == 1 and token.id in dict(top):
            chance = 1 / sum(math.exp((logprob - top[0][1]) / temperature) for _, logprob in top)
            events.setdefault(temperature, []).append((chance, token.id == top[0][0]))
    for symptom, how, sign in ("too_greedy", "are too close to greedy", 1), ("too_flat", "favour unlikely tokens", -1):
        leaning = {each: e_value_test.leaning(own, sign, _error(noise, each)) for each, own in events.items()}
        if not e_value_test.is_rare(list(leaning.values()), FALSE_ALARMS):
            continue
        worst = max(leaning, key=lambda each: leaning[each].max())
        hits, due = (sum(column) for column in zip(*((hit, chance) for chance, hit in events[worst]), strict=True))
        summary = f"requests at {_named({worst})} {how}: {hits:.0f} of {len(events[worst]):,} tokens "
        summary += f"are the baseline's first choice, where {due:.1f} should be"
        example = next(token.answer for token, _ in viewed if token.sampling.temperature == worst)
        counts = {"count": int(hits if sign > 0 else len(events[worst]) - hits), "of": len(events[worst])}
        return violation(f"wrong_distribution.{symptom}", ORDINARY, summary, example, **counts)
    return None


def _error(noise: Noise | None, temperature: float) -> float:
    """Dividing by the temperature magnifies the noise."""
    return max(e_value_test.LEAST_ODDS_ERROR / temperature, odds_error(noise, least=0) / temperature**2)


def _named(temperatures: set[float]) -> str:
    return f"temperature {' and '.join(f'{each:g}' for each in sorted(temperatures))}"
