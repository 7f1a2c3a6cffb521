"""Bans, bias, penalties and cut-offs hold for every token, and sampled tokens follow the baseline's distribution."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from specconform._checks import betting
from specconform._checks.flaws import Flaw, attribute, conclude
from specconform._checks.judgement import Judgement, cut_short, no_baseline, warning
from specconform._checks.noise import Noise, widest
from specconform._checks.statistics import poisson_limit, rarest
from specconform._checks.trials import failed_requests, fault_word, flaw, refusals
from specconform._evidence import sampling as rules
from specconform._evidence.probes import Position, Scored
from specconform._evidence.run import Arms
from specconform._evidence.sampling import Rescored, Sampled
from specconform._evidence.traffic import total
from specconform._evidence.trials import Answer, Sampling, Trial
from specconform._evidence.verdict import Figures

# In nats, and wider than the noise of most models. A token that escapes a setting is off by several.
_PENALTY_MARGIN = 1.0
_CUT_OFF_MARGIN = 1.5
_LISTED = 3
_NEAR_TIES = 0.04  # the share of tokens in which two greedy decoders may differ
_DISTRIBUTED = (rules.TOP_K, rules.TEMPERATURE)
_FALSE_ALARMS = 1e-4
_SETTINGS = {
    rules.BAN: "ban",
    rules.BIAS: "logit_bias",
    rules.PENALTY: "penalty",
    rules.MIN_P: "min_p",
    rules.TOP_P: "top_p",
    rules.TOP_K: "top_k",
    rules.TEMPERATURE: "temperature",
}


class _Escape(NamedTuple):
    how: str
    nats: float = math.inf
    margin: float = 0


@dataclass(frozen=True)
class _Token:
    kind: str
    answer: Answer
    sampling: Sampling
    index: int
    position: Position | None  # the baseline's view, with neutral settings

    @property
    def id(self) -> int:
        return self.answer.tokens[self.index]


def rule_of(sampling: Sampling | None) -> str:
    """The setting that a request is there to test."""
    if sampling is None:
        return rules.PLAIN
    marks = {
        rules.PENALTY: sampling.frequency_penalty,
        rules.BAN: any(bias < 0 for _, bias in sampling.bias),
        rules.BIAS: sampling.bias,
        rules.MIN_P: sampling.min_p,
        rules.TOP_P: sampling.top_p < 1,
        rules.TOP_K: sampling.top_k,
    }
    return next((rule for rule, marked in marks.items() if marked), rules.TEMPERATURE)


def is_scored(answer: Answer) -> bool:
    return rule_of(answer.asked.sampling) not in (rules.PLAIN, rules.BAN, rules.BIAS)


def broken_rules(sampled: Sampled, scored: Sequence[Scored]) -> list[str]:
    """The kinds of trial that the baseline has to repeat."""
    kinds = {each.kind for each in _flaws(sampled.trials, scored, sampled.penalizes_prompt, None)}
    uneven = _DISTRIBUTED if kinds & {"too_greedy", "too_flat"} else ()
    also = (*uneven, rules.MIXED) if kinds else ()
    named = (trial.kind for trial in sampled.trials)
    return [kind for kind in named if kind in also or kinds & {fault_word(kind), fault_word(f"failed {kind}")}]


def holds_in_runs(arms: Arms[Sampled, Rescored]) -> Judgement:
    ours, theirs = arms.speculative.whole, arms.baseline.whole
    if ours is None:
        return cut_short(arms.speculative)
    if theirs is None:
        return no_baseline(arms.baseline)
    if not all(math.isfinite(position.logprob) for scored in theirs.scored for position in scored.positions):
        return Judgement("inconclusive", "the baseline's logprobs are not finite, so it cannot score sampled tokens")
    tokens = list(_tokens(ours.trials, theirs.scored))
    best, *_ = series = _events(tokens)
    served, refused = [trial for trial in ours.trials if not trial.rejection], refusals(ours.trials)
    figures: Figures = {"tokens": len(tokens), "sampled_tokens": len(best), **_shares(best)}
    figures["false_alarm_rate"] = betting.FALSE_ALARMS
    noise = widest(arms.identity_scores)
    arms_flaws = (
        _flaws(trials, theirs.scored, ours.penalizes_prompt, noise) for trials in (ours.trials, theirs.trials)
    )
    passed = f"speculation lets none of {len(tokens):,} tokens escape its settings; {_tally(best)}"
    if undrafted := [trial.kind for trial in served if trial.drafts and not trial.drafts.proposed]:
        passed += f"; the engine drafted nothing with {', '.join(undrafted)}"
    share, unsampled = betting.smallest_excess(series, _doubt(noise)), refused.keys() >= set(_DISTRIBUTED)
    too_few = f"{len(best)} sampled tokens are too few to tell from greedy ones on this model; use a larger profile"
    fewest = min(Counter(rule_of(token.sampling) for token in tokens).values(), default=0)
    smallest = f"{share or 1:.0%} of sampled tokens decoded greedily, or a cut-off skipped on {rarest(fewest)} tokens"
    warnings = [
        warning(f"refused.{_SETTINGS.get(kind, 'mixed_batch')}", f"the server refuses requests with {kind}: {said}")
        for kind, said in refused.items()
    ]
    flaws, drafts = attribute(*arms_flaws), total(trial.drafts for trial in served)
    doubt = None if share or unsampled else too_few
    judgement = conclude("sampling", flaws, drafts, passed, figures, smallest, doubt=doubt, warnings=warnings)
    if judgement.verdict == "pass" and unsampled:
        return Judgement("unsupported", f"the server refuses sampled requests: {refused[rules.TEMPERATURE]}", figures)
    return judgement


def _doubt(noise: Noise | None) -> float:
    """Noise in a logit flattens the odds of a token by up to half its variance."""
    return max(betting.LEAST_DOUBT, float((noise.moves**2).mean()) if noise else 0)


def _tokens(trials: Sequence[Trial], scored: Sequence[Scored]) -> Iterator[_Token]:
    views = {(each.prompt_id, each.tokens): each.positions for each in scored}
    for trial in trials:
        for answer in trial.finished:
            if sampling := answer.asked.sampling:
                positions = views[answer.asked.prompt_id, answer.tokens] if is_scored(answer) else None
                for index in range(len(answer.tokens)):
                    yield _Token(trial.kind, answer, sampling, index, positions[index] if positions else None)


def _flaws(
    trials: Sequence[Trial], scored: Sequence[Scored], penalizes_prompt: bool, noise: Noise | None
) -> Iterator[Flaw]:
    yield from failed_requests(trials)
    tokens = list(_tokens(trials, scored))
    for rule in dict.fromkeys(rule_of(token.sampling) for token in tokens):
        ruled = [token for token in tokens if rule_of(token.sampling) == rule]
        escapes = [(token, escape) for token in ruled if (escape := _escape(token, penalizes_prompt))]
        if escapes and not (noise and _is_noise([escape for _, escape in escapes], len(ruled), noise)):
            token, escape = max(escapes, key=lambda pair: pair[1].nats)
            where = "" if token.kind == rule else f" in {token.kind}"
            summary = f"{rule} does not hold{where}: token {token.index + 1} of a reply, id {token.id}, {escape.how}"
            code = f"ignored_setting.{_SETTINGS[rule]}"
            yield flaw(code, rule, summary, token.answer, count=len(escapes), of=len(ruled))
    best, *_ = series = _events(tokens)
    if example := next((token.answer for token in tokens if token.kind in _DISTRIBUTED), None):
        others = sum(not happened for _, happened in best)
        if betting.too_often(series, _doubt(noise)):
            how = "decoded greedily" if others <= _NEAR_TIES * len(best) else "too close to greedy"
            summary, count = f"sampled requests are {how}: {_tally(best)}", len(best) - others
            yield flaw("wrong_distribution.too_greedy", "too_greedy", summary, example, count=count, of=len(best))
        elif betting.too_seldom(series, _doubt(noise)):
            summary = f"sampled requests favour unlikely tokens: {_tally(best)}"
            yield flaw("wrong_distribution.too_flat", "too_flat", summary, example, count=others, of=len(best))


def _is_noise(escapes: Sequence[_Escape], tokens: int, noise: Noise) -> bool:
    """A token seems to escape by some nats only if its logit has moved by as many, and the wrong way."""
    expected = tokens * float(noise.share_over([escapes[0].margin])[0]) / 2
    beyond = [escape.nats for escape in escapes if escape.nats > noise.tolerance]
    within = len(beyond) <= noise.chaotic and math.inf not in beyond
    return within and len(escapes) <= poisson_limit(1 + expected, _FALSE_ALARMS)


def _escape(token: _Token, penalizes_prompt: bool) -> _Escape | None:
    rule, sampling, position = rule_of(token.sampling), token.sampling, token.position
    if rule == rules.BAN:
        return _Escape("is the banned one") if token.id in dict(sampling.bias) else None
    if rule == rules.BIAS:
        return None if token.id in dict(sampling.bias) else _Escape("is none of those with a bias of 100")
    if position is None or len(position.top) < _LISTED or rule == rules.TEMPERATURE:
        return None
    if rule == rules.PENALTY:
        nats = _penalized_regret(token, position, penalizes_prompt)
        escape = _Escape(f"is {nats:.3g} nats behind the best once the penalty is applied", nats, _PENALTY_MARGIN)
    else:
        # Engines apply the temperature before or after a cut-off; this floor is the lower of the two.
        floor = position.top[max(sampling.top_k, 1) - 1][1] + sampling.temperature * math.log(sampling.min_p or 1)
        nats = floor - position.logprob
        escape = _Escape(f"is {nats:.3g} nats below the cut-off", nats, _CUT_OFF_MARGIN)
    return escape if escape.nats > escape.margin else None


def _penalized_regret(token: _Token, position: Position, penalizes_prompt: bool) -> float:
    """At least this much: a token that the baseline does not list may be better still."""
    sampling, answer = token.sampling, token.answer
    seen = Counter((answer.asked.prompt if penalizes_prompt else ()) + answer.tokens[: token.index])

    def adjusted(option: int, logprob: float) -> float:
        penalty = seen[option] * sampling.frequency_penalty + (option in seen) * sampling.presence_penalty
        return logprob + dict(sampling.bias).get(option, 0) - penalty

    return max(adjusted(*entry) for entry in position.top) - adjusted(token.id, position.logprob)


def _events(tokens: Sequence[_Token]) -> list[list[betting.Event]]:
    """That a token is the best: in all, and under each setting. Last, that it is among the best few."""
    best: dict[str, list[betting.Event]] = {rule: [] for rule in _DISTRIBUTED}
    listed: list[betting.Event] = []
    for token in tokens:
        rule, top = rule_of(token.sampling), token.position.top[:_LISTED] if token.position else ()
        # A reply's first token comes from the prompt, never from a draft.
        if rule in best and token.index and len(top) == _LISTED:
            weights = [math.exp(logprob / token.sampling.temperature) for _, logprob in top]
            best[rule].append((weights[0] / (sum(weights) if rule == rules.TOP_K else 1), token.id == top[0][0]))
            listed += [(sum(weights), token.id in dict(top))] if rule == rules.TEMPERATURE else []
    return [[event for events in best.values() for event in events], *best.values(), listed]


def _shares(best: Sequence[betting.Event]) -> Figures:
    return {
        "best_tokens": sum(happened for _, happened in best),
        "best_tokens_expected": round(sum(chance for chance, _ in best), 1),
    }


def _tally(best: Sequence[betting.Event]) -> str:
    happened, expected = _shares(best).values()
    return f"{happened} of {len(best):,} sampled tokens are the baseline's first choice, where {expected} should be"
