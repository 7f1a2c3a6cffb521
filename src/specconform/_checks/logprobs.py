"""Each token comes with one real logprob, which is the baseline's but for noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specconform._checks import noise as noises
from specconform._checks.flaws import Flaw, conclude
from specconform._checks.identity import shared_prefix
from specconform._checks.judgement import Judgement, cut_short, no_baseline
from specconform._checks.statistics import poisson_limit, rarest
from specconform._checks.trials import blamed, failed_requests, flaw, qualified, refusals
from specconform._evidence.logprobs import WITHOUT, Logprobs
from specconform._evidence.run import Arms
from specconform._evidence.traffic import total
from specconform._evidence.trials import Answer, Trial, Value
from specconform._evidence.verdict import Figures

_FEWEST_COMPARED = 12
_UNMEASURED_TOLERANCE = 1.0
# With few slots, whether requests share a step is luck: a baseline shows no noise in one run, this much in the next.
_NARROW_TOLERANCE = 0.25
# Logprobs nearer to zero than this are rounding, and count as equal; but no rounding gives exactly zero.
_CERTAIN = 1e-3
_NEVER_ZERO = 1e-4
# Every token is tested here, not only near-ties, so the tail of the noise shows: a single value has to be far out.
_FAR_OUT, _FAR_OUT_AT_LEAST = 3, 0.5
_STRAYS, _FALSE_ALARMS = 0.05, 1e-4


@dataclass(frozen=True)
class _Pair:
    """Both arms' word on one token, after the same prefix."""

    kind: str
    answer: Answer
    index: int
    ours: Value
    theirs: Value

    @property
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


def are_real(arms: Arms[Logprobs, Logprobs]) -> Judgement:
    ours, theirs = arms.speculative.whole, arms.baseline.whole
    if ours is None:
        return cut_short(arms.speculative)
    asking = [trial for trial in ours.trials if trial.kind != WITHOUT]
    refused = refusals(asking)
    if len(refused) == len(asking):
        return Judgement("unsupported", f"the server refuses requests for logprobs: {refused[asking[0].kind]}")
    if theirs is None:
        return no_baseline(arms.baseline)
    pairs = list(_pairs(asking, theirs.trials))
    sound = [pair for pair in pairs if not _defect(pair.ours) and not _defect(pair.theirs)]
    noise = noises.measure(theirs.noise) if theirs.noise else None
    tolerance = noise.tolerance if noise and len(noise.moves) >= _FEWEST_COMPARED else _UNMEASURED_TOLERANCE
    if theirs.noise and theirs.noise.narrow:
        tolerance = max(tolerance, _NARROW_TOLERANCE)
    drafts = total(trial.drafts for trial in asking if not trial.rejection and all(map(_wanted, trial.answers)))
    worst = max((pair.error for pair in sound), default=0)
    figures: Figures = {"values": len(pairs), "max_error": round(worst, 4), "tolerance": round(tolerance, 4)}
    flaws = [*blamed(_broken(asking), _broken(theirs.trials)), *_unreal(pairs), *_off(sound, tolerance)]
    warnings = [f"the server refuses requests for logprobs {kind}: {said}" for kind, said in refused.items()]
    # An engine may have no value for a token that is part of a character, but such tokens are few.
    if len(lacking := [pair for pair in pairs if _defect(pair.theirs)]) > len(pairs) / 4:
        warnings.append(f"the engine's own: {len(lacking)} of the baseline's {len(pairs)} logprobs are not real")
    passed = f"{len(sound)} logprobs are the baseline's to within {worst:.2g} nats, at a tolerance of {tolerance:.2g}"
    if drafts and not drafts.proposed:
        passed += "; the engine turns speculation off for requests that ask for them"
        drafts = ours.trials[-1].drafts
    doubt = (
        f"only {len(sound)} logprobs could be compared with the baseline's" if len(sound) < _FEWEST_COMPARED else None
    )
    smallest = f"an error of {_far_out(tolerance):.2g} nats in {rarest(len(sound))} logprobs"
    return qualified(conclude(flaws, drafts, passed, figures, ()), smallest, doubt, warnings)


def _wanted(answer: Answer) -> int:
    return answer.asked.score_last or (len(answer.tokens) if answer.asked.logprobs else 0)


def _broken(trials: Sequence[Trial]) -> Iterator[Flaw]:
    yield from failed_requests(trials)
    for trial in trials:
        for answer in trial.finished:
            if len(answer.values) != _wanted(answer):
                summary = f"{len(answer.values)} logprobs for {_wanted(answer)} tokens, {trial.kind}"
                yield flaw(f"count {trial.kind}", summary, answer)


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
        yield _flaw("unreal", f"{len(bad)} of {len(pairs)} logprobs are not real", *bad[0])


def _far_out(tolerance: float) -> float:
    return max(_FAR_OUT * tolerance, _FAR_OUT_AT_LEAST)


def _off(pairs: Sequence[_Pair], tolerance: float) -> Iterator[Flaw]:
    beyond = [pair for pair in pairs if pair.error > tolerance]
    far_out = any(pair.error > _far_out(tolerance) for pair in beyond)
    # The kinds of request share their prompts, so that strays come in company.
    if far_out or len(beyond) > max(poisson_limit(1 + _STRAYS * len(pairs), _FALSE_ALARMS), len(pairs) / 4):
        worst = max(beyond, key=lambda pair: pair.error)
        what = f"{len(beyond)} of {len(pairs)} logprobs are off by more than the tolerance of {tolerance:.2g} nats"
        yield _flaw("off", what, worst, f"{worst.ours.logprob:.3g}")


def _flaw(kind: str, what: str, pair: _Pair, got: str) -> Flaw:
    lists = f"  speculative: {list(pair.ours.top)}", f"  baseline:    {list(pair.theirs.top)}"
    summary = f"{what}: {pair.place}, has {got}, where the baseline gives {pair.theirs.logprob:.3g}"
    return flaw(kind, summary, pair.answer, "the best tokens there, with their logprobs:", *lists)
