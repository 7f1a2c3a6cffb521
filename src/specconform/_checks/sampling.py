"""Bans, bias, penalties and cut-offs hold for every token, and sampled tokens follow the baseline's distribution."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specconform._checks import betting
from specconform._checks.flaws import Flaw, conclude
from specconform._checks.judgement import Judgement, cut_short, no_baseline
from specconform._checks.statistics import rarest
from specconform._checks.trials import blamed, failed_requests, flaw, qualified, refusals, slug
from specconform._evidence import sampling as rules
from specconform._evidence.probes import Position, Scored
from specconform._evidence.run import Arms
from specconform._evidence.sampling import Rescored, Sampled
from specconform._evidence.traffic import total
from specconform._evidence.trials import Answer, Sampling, Trial
from specconform._evidence.verdict import Figures

# In nats, and wider than the noise that identity lets pass. A token that escapes a setting is off by several.
_PENALTY_MARGIN = 1.0
_CUT_OFF_MARGIN = 1.5
_LISTED = 3
_NEAR_TIES = 0.04  # the share of tokens in which two greedy decoders may differ
_DISTRIBUTED = (rules.TOP_K, rules.TEMPERATURE)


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
    kinds = {each.kind for each in _flaws(sampled.trials, scored, sampled.penalizes_prompt)}
    uneven = _DISTRIBUTED if kinds & {"too_greedy", "too_flat"} else ()
    also = (*uneven, rules.MIXED) if kinds else ()
    named = (trial.kind for trial in sampled.trials)
    return [kind for kind in named if kind in also or kinds & {slug(kind), slug(f"failed {kind}")}]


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
    flaws = blamed(*(_flaws(trials, theirs.scored, ours.penalizes_prompt) for trials in (ours.trials, theirs.trials)))
    passed = f"speculation lets none of {len(tokens):,} tokens escape its settings; {_tally(best)}"
    if undrafted := [trial.kind for trial in served if trial.drafts and not trial.drafts.proposed]:
        passed += f"; the engine drafted nothing with {', '.join(undrafted)}"
    judgement = conclude(flaws, total(trial.drafts for trial in served), passed, figures, ())
    if judgement.verdict == "pass" and refused.keys() >= set(_DISTRIBUTED):
        return Judgement("unsupported", f"the server refuses sampled requests: {refused[rules.TEMPERATURE]}", figures)
    share = betting.smallest_excess(series)
    too_few = f"{len(best)} sampled tokens are too few to tell from greedy ones on this model; use a larger profile"
    fewest = min(Counter(rule_of(token.sampling) for token in tokens).values(), default=0)
    smallest = f"{share or 1:.0%} of sampled tokens decoded greedily, or a cut-off skipped on {rarest(fewest)} tokens"
    warnings = [f"the server refuses requests with {kind}: {said}" for kind, said in refused.items()]
    return qualified(judgement, smallest, None if share else too_few, warnings)


def _tokens(trials: Sequence[Trial], scored: Sequence[Scored]) -> Iterator[_Token]:
    views = {(each.prompt_id, each.tokens): each.positions for each in scored}
    for trial in trials:
        for answer in trial.finished:
            if sampling := answer.asked.sampling:
                positions = views[answer.asked.prompt_id, answer.tokens] if is_scored(answer) else None
                for index in range(len(answer.tokens)):
                    yield _Token(trial.kind, answer, sampling, index, positions[index] if positions else None)


def _flaws(trials: Sequence[Trial], scored: Sequence[Scored], penalizes_prompt: bool) -> Iterator[Flaw]:
    yield from failed_requests(trials)
    tokens = list(_tokens(trials, scored))
    for token in tokens:
        if how := _escape(token, penalizes_prompt):
            rule = rule_of(token.sampling)
            where = "" if token.kind == rule else f" in {token.kind}"
            summary = f"{rule} does not hold{where}: token {token.index + 1} of a reply, id {token.id}, {how}"
            yield flaw(rule, summary, token.answer)
    series = _events(tokens)
    if example := next((token.answer for token in tokens if token.kind in _DISTRIBUTED), None):
        if betting.too_often(series):
            others = sum(not happened for _, happened in series[0])
            how = "decoded greedily" if others <= _NEAR_TIES * len(series[0]) else "too close to greedy"
            yield flaw("too_greedy", f"sampled requests are {how}: {_tally(series[0])}", example)
        elif betting.too_seldom(series):
            yield flaw("too_flat", f"sampled requests favour unlikely tokens: {_tally(series[0])}", example)


def _escape(token: _Token, penalizes_prompt: bool) -> str | None:
    rule, sampling, position = rule_of(token.sampling), token.sampling, token.position
    if rule == rules.BAN:
        return "is the banned one" if token.id in dict(sampling.bias) else None
    if rule == rules.BIAS:
        return None if token.id in dict(sampling.bias) else "is none of those with a bias of 100"
    if position is None or len(position.top) < _LISTED or rule == rules.TEMPERATURE:
        return None
    if rule == rules.PENALTY:
        regret = _penalized_regret(token, position, penalizes_prompt)
        return f"is {regret:.3g} nats behind the best once the penalty is applied" if regret > _PENALTY_MARGIN else None
    # Engines apply the temperature before or after a cut-off; this floor is the lower of the two.
    floor = position.top[max(sampling.top_k, 1) - 1][1] + sampling.temperature * math.log(sampling.min_p or 1)
    below = floor - position.logprob
    return f"is {below:.3g} nats below the cut-off" if below > _CUT_OFF_MARGIN else None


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
