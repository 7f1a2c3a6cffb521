"""Where a speed-up comes from: the first token, decoding, the prefix cache, and the length of the prompt."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from specconform._evidence.traffic import Reply, Traffic
from specconform._evidence.verdict import Finding, Metrics
from specconform.checks._shared import serving
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.statistics import ratio_of_rates
from specconform.checks.speedup.evidence import LongPrompts, SpeedSample

# One or two requests have no interval, so a long prompt must be slower by more than chance makes it.
_SLOW_DECODING, _SLOW_FIRST_TOKEN = 0.75, 1 / 1.5
_NOTICEABLE_SECONDS = 0.25
_FEWEST_DECODED = 8  # tokens
_LOST_HITS = 0.2  # of the prompt tokens


class _Ratios(NamedTuple):
    """Above 1, the speculative server is the faster."""

    ttft: float | None
    decode: float | None

    def metrics(self, prefix: str) -> Metrics:
        return {f"{prefix}{name}_speedup": round(value, 3) for name, value in self._asdict().items() if value}


def _ratios(ours: Sequence[Reply], theirs: Sequence[Reply]) -> _Ratios:
    waits = [
        (a.first_token, b.first_token) for a, b in zip(ours, theirs, strict=False) if a.first_token and b.first_token
    ]
    rates = [_decode_rate(replies) for replies in (ours, theirs)]
    return _Ratios(
        sum(b for _, b in waits) / sum(a for a, _ in waits) if waits else None,
        rates[0] / rates[1] if all(rates) else None,
    )


def _decode_rate(replies: Sequence[Reply]) -> float:
    tokens, seconds = map(sum, zip(*map(serving.decoding, replies), strict=True))
    return tokens / seconds if tokens >= _FEWEST_DECODED and seconds > 0 else 0


def hit_rate(rounds: Sequence[Traffic]) -> float | None:
    """The share of the prompt tokens that the prefix cache served."""
    if any(traffic.cached is None for traffic in rounds):
        return None
    tokens = sum(reply.prompt_tokens for traffic in rounds for reply in traffic.replies)
    return round(min(1, sum(traffic.cached or 0 for traffic in rounds) / max(tokens, 1)), 3)


def of_sample(ours: SpeedSample, theirs: SpeedSample) -> tuple[Metrics, list[Finding]]:
    pairs = list(zip(ours.replies, theirs.replies, strict=False))
    metrics, warnings = _ratios(*zip(*pairs, strict=True)).metrics(""), list(_lost_hits(ours, theirs))
    for edge, own in serving.by_prompt_length(pairs, lambda pair: [pair[0].prompt_tokens]).items():
        sides = list(zip(*own, strict=True))
        ratio = ratio_of_rates(*([(reply.count, reply.seconds) for reply in side] for side in sides))
        metrics |= {f"up_to_{edge}_speedup": round(ratio.value, 3)} | _ratios(*sides).metrics(f"up_to_{edge}_")
    return metrics, warnings


def _lost_hits(ours: SpeedSample, theirs: SpeedSample) -> Iterator[Finding]:
    """Only in conversations: of single prompts, the two servers' caches have seen different ones."""
    own, other = hit_rate(ours.rounds), hit_rate(theirs.rounds)
    if has_turns(ours) and own is not None and other is not None and other - own > _LOST_HITS:
        summary = f"the prefix cache served {own:.0%} of the prompt tokens, against {other:.0%} without speculation"
        yield warning("lost_cache_hits", summary)


def has_turns(sample: SpeedSample) -> bool:
    return any(reply.turn > 1 for reply in sample.replies)


def of_long_prompts(ours: LongPrompts, theirs: LongPrompts) -> tuple[Metrics, list[Finding]]:
    """The better of the speculative server's requests counts at each length."""
    metrics: Metrics = {}
    slow = []
    for length, rung in ours.by_length.items():
        if (other := theirs.by_length.get(length)) is None:
            continue
        each = [_ratios([reply], other.replies) for reply in rung.replies]
        best = _Ratios(*(max(filter(None, values), default=None) for values in zip(*each, strict=True)))
        metrics |= best.metrics(f"at_{length}_")
        slow += _slowness(length, best, other.replies)
    return metrics, [warning("low_speedup.long_prompt", "; ".join(slow), len(slow), len(slow))] if slow else []


def _slowness(length: int, ratios: _Ratios, baseline: Sequence[Reply]) -> list[str]:
    parts = []
    if ratios.decode and ratios.decode < _SLOW_DECODING:
        rate = _decode_rate(baseline)
        parts.append(f"decodes {ratios.decode * rate:,.0f} tokens/s against the baseline's {rate:,.0f}")
    wait = baseline[0].first_token or 0
    if ratios.ttft and ratios.ttft < _SLOW_FIRST_TOKEN and wait / ratios.ttft - wait > _NOTICEABLE_SECONDS:
        parts.append(f"takes {wait / ratios.ttft:.2f} s to its first token against the baseline's {wait:.2f} s")
    return [f"after a prompt of {length:,} tokens it {' and '.join(parts)}"] if parts else []
