"""Each token comes with one real logprob, which is the baseline's but for noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from specconform._checks import noise as noises
from specconform._checks.flaws import Flaw, attribute, conclude
from specconform._checks.judgement import Judgement, cut_short, no_baseline, warning
from specconform._checks.noise import Noise
from specconform._checks.regrets import shared_prefix
from specconform._checks.statistics import poisson_limit, rarest
from specconform._checks.trials import failed_requests, flaw, refusals
from specconform._evidence.logprobs import BATCHED, WITHOUT, Logprobs
from specconform._evidence.run import Arms
from specconform._evidence.traffic import total
from specconform._evidence.trials import Answer, Trial, Value
from specconform._evidence.verdict import Figures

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
    """Both arms' word on one token, after the same prefix."""

    kind: str
    answer: Answer
    index: int
    ours: Value
    theirs: Value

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
    ours, theirs = arms.speculative.whole, arms.baseline.whole
    if ours is None:
        return cut_short(arms.speculative)
    asking = [trial for trial in ours.trials if trial.kind != WITHOUT]
    refused = refusals(asking)
    if len(refused) == len(asking) and not any(_wanted(answer) for trial in asking for answer in trial.finished):
        return Judgement("unsupported", f"the server refuses requests for logprobs: {refused[asking[0].kind]}")
    if theirs is None:
        return no_baseline(arms.baseline)
    pairs = list(_pairs(asking, theirs.trials))
    own = noises.measure(theirs.noise) if theirs.noise else None
    bugs = own.bugs if own else {}
    sound = [pair for pair in pairs if not _defect(pair.ours) and not _defect(pair.theirs)]
    # Where the baseline disagrees with itself, its values are no measure.
    sound = [pair for pair in sound if pair.answer.asked.prompt_id not in bugs]
    limits = _limits(own, noises.widest(arms.identity_scores), narrow=bool(theirs.noise and theirs.noise.narrow))
    drafts = total(trial.drafts for trial in asking if not trial.rejection and all(map(_wanted, trial.answers)))
    worst = max((pair.error for pair in sound), default=0)
    figures: Figures = {"values": len(pairs), "max_error": round(worst, 4), "tolerance": round(limits.usual, 4)}
    flaws = [*attribute(_broken(asking), _broken(theirs.trials)), *_unreal(pairs), *_off(sound, limits)]
    for name, bug in bugs.items():
        summary = f"the baseline disagrees with itself by {bug.regret:.3g} nats on prompt {name}"
        flaws.append(Flaw("wrong_logprob.generated", summary, of=len(asking[0].answers), kind="off", in_baseline=True))
    warnings = [
        warning("refused.logprobs", f"the server refuses requests for logprobs {kind}: {said}")
        for kind, said in refused.items()
    ]
    # An engine may have no value for a token that is part of a character, but such tokens are few.
    if (lacking := sum(bool(_defect(pair.theirs)) for pair in pairs)) > len(pairs) / 4:
        summary = f"{lacking} of the baseline's {len(pairs)} logprobs are not real"
        flaws.append(Flaw("invalid_logprob", summary, count=lacking, of=len(pairs), kind="unreal", in_baseline=True))
    passed = f"{len(sound)} logprobs are the baseline's within {worst:.2g} nats, at a tolerance of {limits.usual:.2g}"
    if drafts and not drafts.proposed:
        passed += "; the engine turns speculation off for requests that ask for them"
        drafts = ours.trials[-1].drafts
    # Values that are not real, or missing, leave none to compare, and are a finding already.
    few = len(sound) < _FEWEST_COMPARED and all(each.in_baseline for each in flaws)
    doubt = f"only {len(sound)} logprobs could be compared with the baseline's" if few else None
    smallest = f"an error of {limits.far_out:.2g} nats in {rarest(len(sound) // (1 + limits.jumps))} logprobs"
    return conclude("logprobs", flaws, drafts, passed, figures, smallest, doubt=doubt, warnings=warnings)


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


def _wanted(answer: Answer) -> int:
    return answer.asked.score_last or (len(answer.tokens) if answer.asked.logprobs else 0)


def _broken(trials: Sequence[Trial]) -> Iterator[Flaw]:
    yield from failed_requests(trials)
    requests = sum(len(trial.answers) for trial in trials)
    for trial in trials:
        for answer in trial.finished:
            if len(answer.values) != _wanted(answer):
                summary = f"{len(answer.values)} logprobs for {_wanted(answer)} tokens, {trial.kind}"
                yield flaw("missing_logprobs", f"count {trial.kind}", summary, answer, of=requests, scope=trial.kind)


def _pairs(ours: Sequence[Trial], theirs: Sequence[Trial]) -> Iterator[_Pair]:
    """As far as the two replies are the same. Whether they should be is for identity to say."""
    replayed = {(trial.kind, answer.asked): answer for trial in theirs for answer in trial.finished}
    for trial in ours:
        for answer in trial.finished:
            other = replayed.get((trial.kind, answer.asked))
            if other and all(0 < len(each.values) == _wanted(each) for each in (answer, other)):
                for index in range(answer.asked.score_last or shared_prefix(answer.tokens, other.tokens)):
                    yield _Pair(trial.kind, answer, index, answer.values[index], other.values[index])


def _defect(value: Value) -> str | None:
    if value.logprob is None:
        return "no logprob"
    if not math.isfinite(value.logprob) or value.logprob > _CERTAIN or any(math.isnan(each) for _, each in value.top):
        return f"the logprob {value.logprob:g}" + (" and NaN beside it" if -math.inf < value.logprob <= 0 else "")
    return None if len(value.top) > 1 else f"the logprob {value.logprob:.3g} and no alternatives"


def _unreal(pairs: Sequence[_Pair]) -> Iterator[Flaw]:
    bad = []
    for pair in pairs:
        if not _defect(pair.theirs):
            zeroed = pair.ours.logprob == 0 and (pair.theirs.logprob or 0) < -_NEVER_ZERO
            if defect := _defect(pair.ours) or ("the logprob 0" if zeroed else None):
                bad.append((pair, defect))
    if bad:
        found = _flaw("invalid_logprob", "unreal", f"{len(bad)} of {len(pairs)} logprobs are not real", *bad[0])
        yield replace(found, count=len(bad), of=len(pairs))


def _off(pairs: Sequence[_Pair], limits: _Limits) -> Iterator[Flaw]:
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
        found = _flaw(f"wrong_logprob.{trigger}", "off", what, worst, f"{worst.ours.logprob:.3g}")
        yield replace(found, count=beyond, of=len(own))


def _is_off(pairs: Sequence[_Pair], limits: _Limits) -> bool:
    # The kinds of request share their prompts, so that strays come in company.
    strays = max(poisson_limit(1 + _STRAYS * len(pairs), _FALSE_ALARMS), _MOST_OFF * len(pairs))
    far_out = {(pair.answer.asked.prompt_id, pair.index) for pair in pairs if pair.error > limits.far_out}
    return len(far_out) > limits.jumps or sum(pair.error > limits.usual for pair in pairs) > strays


def _flaw(code: str, kind: str, what: str, pair: _Pair, got: str) -> Flaw:
    lists = f"  speculative: {list(pair.ours.top)}", f"  baseline:    {list(pair.theirs.top)}"
    summary = f"{what}: {pair.place}, has {got}, where the baseline gives {pair.theirs.logprob:.3g}"
    return flaw(code, kind, summary, pair.answer, "the best tokens there, with their logprobs:", *lists)
