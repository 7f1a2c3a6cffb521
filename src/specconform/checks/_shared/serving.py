"""The metrics of a serving benchmark, from timed requests."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from specconform._evidence.traffic import GAP_BASE, Reply, Traffic

LATENCIES = ("e2e", "ttft", "tpot", "itl")
_QUANTILES = {"median": 0.5, "p90": 0.9, "p99": 0.99}
STATISTICS = ("mean", *_QUANTILES)
_LENGTH_EDGES = (256, *(2**power for power in range(10, 25)))  # tokens; published tables double from 1,024
_FEWEST_OF_A_LENGTH = 3

T = TypeVar("T")


def decoding(reply: Reply) -> tuple[int, float]:
    """The tokens after the first chunk, and the seconds that they took. That chunk may hold several tokens."""
    if reply.first_token is None or reply.last_token is None or reply.chunks < 2:
        return 0, 0
    return max(0, reply.count - reply.first_count), reply.last_token - reply.first_token


def thinking_share(replies: Sequence[Reply]) -> float:
    return sum(reply.thinking for reply in replies) / max(1, sum(reply.count for reply in replies))


def by_prompt_length(items: Iterable[T], lengths_of: Callable[[T], Iterable[int]]) -> dict[int, list[T]]:
    """By the upper edge of each range of lengths. Empty unless several ranges have a few items of their own."""
    groups: dict[int, list[T]] = {}
    for item in items:
        edges = {next(edge for edge in _LENGTH_EDGES if length <= edge) for length in lengths_of(item)}
        if len(edges) == 1:
            groups.setdefault(edges.pop(), []).append(item)
    filled = {edge: groups[edge] for edge in sorted(groups) if len(groups[edge]) >= _FEWEST_OF_A_LENGTH}
    return filled if len(filled) > 1 else {}


def reached(traffic: Traffic) -> int:
    """The most requests that were receiving tokens at one time. The others were only queued."""
    changes = []
    for reply in traffic.replies:
        if reply.first_token is not None:
            changes += [(reply.started + reply.first_token, 1), (reply.started + reply.seconds, -1)]
    most = running = 0
    for _, change in sorted(changes, key=lambda entry: (entry[0], -entry[1])):
        running += change
        most = max(most, running)
    return most


def table(rounds: Sequence[Traffic]) -> dict[str, float]:
    """The metrics of the requests that succeeded. A latency that none of them shows is left out."""
    replies = [reply for traffic in rounds for reply in traffic.replies if not reply.error]
    if not replies:
        return {}
    seconds = sum(traffic.seconds for traffic in rounds)
    metrics = {
        "requests_per_s": len(replies) / seconds,
        "input_tokens_per_s": sum(reply.prompt_tokens for reply in replies) / seconds,
        "output_tokens_per_s": sum(reply.count for reply in replies) / seconds,
    }
    decoded = [(tokens, spent) for tokens, spent in map(decoding, replies) if tokens]
    series = {
        "e2e": [reply.seconds for reply in replies],
        "ttft": [reply.first_token for reply in replies if reply.first_token is not None],
        "tpot": [spent / tokens for tokens, spent in decoded],
    }
    for name, values in series.items():
        if values:
            metrics |= _latency(name, float(np.mean(values)), np.quantile(values, list(_QUANTILES.values())).tolist())
    gaps: Counter[int] = Counter()
    for traffic in rounds:
        gaps.update(traffic.gaps)
    if gaps and decoded:
        steps, counts = zip(*sorted(gaps.items()), strict=True)
        ranks = np.searchsorted(np.cumsum(counts), [share * gaps.total() for share in _QUANTILES.values()])
        mean = sum(spent for _, spent in decoded) / gaps.total()
        metrics |= _latency("itl", mean, [GAP_BASE ** steps[rank] for rank in ranks])
    return {name: float(f"{value:.5g}") for name, value in metrics.items()}


def _latency(name: str, mean: float, quantiles: Sequence[float]) -> dict[str, float]:
    return {f"{name}_{what}_ms": 1000 * value for what, value in zip(STATISTICS, (mean, *quantiles), strict=True)}
