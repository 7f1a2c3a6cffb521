"""Each token comes with one real logprob, which is the baseline's apart from noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from specconform._evidence.batches import BatchReply, RequestBatch, TokenLogprobs
from specconform._evidence.run import Arms
from specconform._evidence.traffic import total
from specconform._evidence.verdict import Metrics
from specconform._matrix.codes import with_triggers
from specconform.checks._shared import noise as noises
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline, warning
from specconform.checks._shared.noise import Noise
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.statistics import detectable_rate, poisson_limit
from specconform.checks._shared.violations import Violation, attribute, conclude, failed_requests, refusals, violation
from specconform.checks.logprobs.evidence import BATCHED, WITHOUT, Logprobs

CODES = ("missing_logprobs", "invalid_logprob", *with_triggers("wrong_logprob", "generated", "batched", "prompt"))
_FEWEST_COMPARED = 12
# With few slots, whether requests share a step is luck: a baseline shows no noise in one run, this much in the next.
_NARROW_TOLERANCE = 0.25
# Logprobs nearer to zero than this are rounding, and count as equal; but no rounding gives exactly zero.
_CERTAIN = 1e-3
_NEVER_ZERO = 1e-4
# Every token is tested here, not only near-ties, so the tail of the noise shows: a single value has to be far out.
_FAR_OUT, _FAR_OUT_AT_LEAST = 3, 0.5
_STRAYS, _FALSE_ALARMS, _MOST_OFF = 0.05, 1e-4, 1 / 4
# An error is the largest of three differences, and a move is one.
_TAIL_SLACK = 2


@dataclass(frozen=True)
class _Pair:
    """Both arms' logprobs for one token, after the same prefix."""

    kind: str
    answer: BatchReply
    index: int
    ours: TokenLogprobs
    theirs: TokenLogprobs

    @cached_property
    def error(self) -> float:
        """On the scale of logits, where 0 for -0.05 is a gross error."""
        assert self.ours.logprob is not None
        assert self.theirs.logprob is not None
        errors = [abs(_log_odds(self.ours.logprob) - _log_odds(self.theirs.logprob))]
        listed = dict(self.ours.top)
        # A token that our list leaves out can be no likelier than the last one on it.
        for token, logprob in self.theirs.top[:2]:
            off = _log_odds(logprob) - _log_odds(listed.get(token, self.ours.top[-1][1]))
            errors.append(abs(off) if token in listed else off)
        return max(errors) if self.theirs.logprob < -_CERTAIN else errors[0]

    @property
    def place(self) -> str:
        return f"{'prompt ' if self.answer.asked.score_last else ''}token {self.index + 1}, {self.kind}"


def _log_odds(logprob: float) -> float:
    logprob = min(logprob, -_CERTAIN)
    return logprob - math.log(-math.expm1(logprob))


class _Limits(NamedTuple):
    usual: float  # most errors stay under this
    far_out: float  # and all under this,
    jumps: int  # but at this many places


def are_real(arms: Arms[Logprobs, Logprobs]) -> Judgement:
    ours, theirs = arms.speculative.complete, arms.baseline.complete
    if ours is None:
        return cut_short(arms.speculative)
    asking = [batch for batch in ours.batches if batch.kind != WITHOUT]
    refused = refusals(asking)
    if len(refused) == len(asking) and not any(_wanted(answer) for batch in asking for answer in batch.finished):
        return Judgement("unsupported", f"the server refuses requests for logprobs: {refused[asking[0].kind]}")
    if theirs is None:
        return no_baseline(arms.baseline)
    pairs = list(_pairs(asking, theirs.batches))
    own = noises.measure(theirs.noise) if theirs.noise else None
    bugs = own.bugs if own else {}
    sound = [pair for pair in pairs if not _defect(pair.ours) and not _defect(pair.theirs)]
    # Where the baseline disagrees with itself, its values are no measure.
    sound = [pair for pair in sound if pair.answer.asked.prompt_id not in bugs]
    limits = _limits(own, noises.widest(arms.noise_scores), narrow=bool(theirs.noise and theirs.noise.narrow))
    drafts = total(batch.drafts for batch in asking if not batch.rejection and all(map(_wanted, batch.answers)))
    worst = max((pair.error for pair in sound), default=0)
    metrics: Metrics = {"values": len(pairs), "max_error": round(worst, 4), "tolerance": round(limits.usual, 4)}
    violations = [*attribute(_broken(asking), _broken(theirs.batches)), *_unreal(pairs), *_off(sound, limits)]
    for name, bug in bugs.items():
        summary = f"the baseline disagrees with itself by {bug.regret:.3g} nats on prompt {name}"
        of = len(asking[0].answers)
        violations.append(Violation("wrong_logprob.generated", summary, of=of, kind="off", in_baseline=True))
    warnings = [
        warning("refused.logprobs", f"the server refuses requests for logprobs {kind}: {said}")
        for kind, said in refused.items()
    ]
    # An engine may have no value for a token that is part of a character, but such tokens are few.
    if (lacking := sum(bool(_defect(pair.theirs)) for pair in pairs)) > len(pairs) / 4:
        summary = f"{lacking} of the baseline's {len(pairs)} logprobs are not real"
        found = Violation("invalid_logprob", summary, count=lacking, of=len(pairs), kind="unreal", in_baseline=True)
        violations.append(found)
    passed = f"{len(sound)} logprobs are the baseline's within {worst:.2g} nats, at a tolerance of {limits.usual:.2g}"
    if drafts and not drafts.proposed:
        passed += "; the engine turns speculation off for requests that ask for them"
        drafts = ours.batches[-1].drafts
    # Values that are not real, or missing, leave none to compare, and are a finding already.
    few = len(sound) < _FEWEST_COMPARED and all(each.in_baseline for each in violations)
    unclear = f"only {len(sound)} logprobs could be compared with the baseline's" if few else None
    if unclear and len(pairs) < _FEWEST_COMPARED <= sum(len(each.values) for b in asking for each in b.finished):
        unclear += ", since the two arms' tokens differ almost at once"
    smallest = f"an error of {limits.far_out:.2g} nats in {detectable_rate(len(sound) // (1 + limits.jumps))} logprobs"
    return conclude(CODES, violations, drafts, passed, metrics, smallest, unclear=unclear, warnings=warnings)


def _limits(own: Noise | None, of_identity: Noise | None, *, narrow: bool) -> _Limits:
    """This check's short prompts may take the same kernels alone and in a batch, so identity's noise counts too."""
    usual = own.bulk_tolerance if own and own.samples >= _FEWEST_COMPARED else noises.UNMEASURED_TOLERANCE
    usual = max(usual, _NARROW_TOLERANCE if narrow else 0)
    shown = [noise for noise in (own, of_identity) if noise and not noise.silent]
    if own and not own.silent and all(noise.has_light_tail for noise in shown):
        return _Limits(usual, max(_FAR_OUT * usual, _FAR_OUT_AT_LEAST), 0)
    tail = max((_TAIL_SLACK * noise.tolerance for noise in shown), default=_FAR_OUT * noises.UNMEASURED_TOLERANCE)
    far_out = max(_FAR_OUT * usual, _FAR_OUT_AT_LEAST, tail)
    jumps = int(any(noise.chaotic for noise in shown))
    return _Limits(max([usual, *(_TAIL_SLACK * noise.quantile(1 - _MOST_OFF) for noise in shown)]), far_out, jumps)


def _wanted(answer: BatchReply) -> int:
    return answer.asked.score_last or (len(answer.tokens) if answer.asked.logprobs else 0)


def _broken(batches: Sequence[RequestBatch]) -> Iterator[Violation]:
    yield from failed_requests(batches)
    requests = sum(len(batch.answers) for batch in batches)
    for batch in batches:
        for answer in batch.finished:
            if len(answer.values) != _wanted(answer):
                summary = f"{len(answer.values)} logprobs for {_wanted(answer)} tokens, {batch.kind}"
                kind = f"count {batch.kind}"
                yield violation("missing_logprobs", kind, summary, answer, of=requests, scope=batch.kind)


def _pairs(ours: Sequence[RequestBatch], theirs: Sequence[RequestBatch]) -> Iterator[_Pair]:
    """Pairs tokens for as long as the two replies agree. The identity check judges whether they should."""
    replayed = {(batch.kind, answer.asked): answer for batch in theirs for answer in batch.finished}
    for batch in ours:
        for answer in batch.finished:
            other = replayed.get((batch.kind, answer.asked))
            if other and all(0 < len(each.values) == _wanted(each) for each in (answer, other)):
                for index in range(answer.asked.score_last or shared_prefix(answer.tokens, other.tokens)):
                    yield _Pair(batch.kind, answer, index, answer.values[index], other.values[index])


def _defect(value: TokenLogprobs) -> str | None:
    if value.logprob is None:
        return "no logprob"
    if not math.isfinite(value.logprob) or value.logprob > _CERTAIN or any(math.isnan(each) for _, each in value.top):
        return f"the logprob {value.logprob:g}" + (" and NaN beside it" if -math.inf < value.logprob <= 0 else "")
    return None if len(value.top) > 1 else f"the logprob {value.logprob:.3g} and no alternatives"


def _unreal(pairs: Sequence[_Pair]) -> Iterator[Violation]:
    bad = []
    for pair in pairs:
        if not _defect(pair.theirs):
            zeroed = pair.ours.logprob == 0 and (pair.theirs.logprob or 0) < -_NEVER_ZERO
            if defect := _defect(pair.ours) or ("the logprob 0" if zeroed else None):
                bad.append((pair, defect))
    if bad:
        found = _violation("invalid_logprob", "unreal", f"{len(bad)} of {len(pairs)} logprobs are not real", *bad[0])
        yield replace(found, count=len(bad), of=len(pairs))


def _off(pairs: Sequence[_Pair], limits: _Limits) -> Iterator[Violation]:
    """A prompt's logprobs and a reply's come from different code, so each is judged by itself."""
    groups: dict[str, list[_Pair]] = {"generated": [], "prompt": []}
    for pair in pairs:
        groups["prompt" if pair.answer.asked.score_last else "generated"].append(pair)
    for trigger, own in groups.items():
        if not _is_off(own, limits):
            continue
        batched, alone = ([pair for pair in own if (pair.kind == BATCHED) == wanted] for wanted in (True, False))
        if trigger == "generated" and _is_off(batched, limits) and not _is_off(alone, limits):
            trigger, own = "batched", batched
        beyond, worst = sum(pair.error > limits.usual for pair in own), max(own, key=lambda pair: pair.error)
        what = f"{beyond} of {len(own)} logprobs are off by more than the tolerance of {limits.usual:.2g} nats"
        found = _violation(f"wrong_logprob.{trigger}", "off", what, worst, f"{worst.ours.logprob:.3g}")
        yield replace(found, count=beyond, of=len(own))


def _is_off(pairs: Sequence[_Pair], limits: _Limits) -> bool:
    # The kinds of request share their prompts, so outliers come in clusters.
    strays = max(poisson_limit(1 + _STRAYS * len(pairs), _FALSE_ALARMS), _MOST_OFF * len(pairs))
    far_out = {(pair.answer.asked.prompt_id, pair.index) for pair in pairs if pair.error > limits.far_out}
    return len(far_out) > limits.jumps or sum(pair.error > limits.usual for pair in pairs) > strays


def _violation(code: str, kind: str, what: str, pair: _Pair, got: str) -> Violation:
    lists = f"  speculative: {list(pair.ours.top)}", f"  baseline:    {list(pair.theirs.top)}"
    summary = f"{what}: {pair.place}, has {got}, where the baseline gives {pair.theirs.logprob:.3g}"
    return violation(code, kind, summary, pair.answer, "the best tokens there, with their logprobs:", *lists)
