"""logit_bias, penalties and cut-offs hold for every token, and sampled tokens follow the baseline's distribution."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from specconform._evidence.batches import BatchReply, RequestBatch, Sampling
from specconform._evidence.run import Arms
from specconform._evidence.scores import Position, Scored
from specconform._evidence.traffic import total
from specconform._evidence.verdict import Finding, Metrics
from specconform._matrix.codes import with_triggers
from specconform.checks._shared import e_value_test
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline, warning
from specconform.checks._shared.noise import Noise, widest
from specconform.checks._shared.statistics import detectable_rate, poisson_limit
from specconform.checks._shared.violations import (
    Violation,
    attribute,
    conclude,
    failed_requests,
    fault_word,
    kind_text,
    refusals,
    violation,
)
from specconform.checks.sampling import evidence as rules
from specconform.checks.sampling.evidence import Rescored, Sampled

CODES = (
    *with_triggers("wrong_distribution", "too_greedy", "too_flat"),
    *with_triggers("ignored_setting", "ban", "logit_bias", "penalty", "min_p", "top_p", "top_k"),
)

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
    answer: BatchReply
    sampling: Sampling
    index: int
    position: Position | None  # the baseline's view, with neutral settings

    @property
    def id(self) -> int:
        return self.answer.tokens[self.index]


def rule_of(sampling: Sampling | None) -> str:
    """The setting that a request is there to test."""
    if sampling is None:
        return rules.GREEDY
    marks = {
        rules.PENALTY: sampling.frequency_penalty,
        rules.BAN: any(bias < 0 for _, bias in sampling.bias),
        rules.BIAS: sampling.bias,
        rules.MIN_P: sampling.min_p,
        rules.TOP_P: sampling.top_p < 1,
        rules.TOP_K: sampling.top_k,
    }
    return next((rule for rule, marked in marks.items() if marked), rules.TEMPERATURE)


def is_scored(answer: BatchReply) -> bool:
    return rule_of(answer.asked.sampling) not in (rules.GREEDY, rules.BAN, rules.BIAS)


def broken_rules(sampled: Sampled, scored: Sequence[Scored]) -> list[str]:
    """The kinds of request batch that the baseline has to repeat."""
    kinds = {each.kind for each in _violations(sampled.batches, scored, sampled.penalizes_prompt, None)}
    uneven = _DISTRIBUTED if kinds & {"too_greedy", "too_flat"} else ()
    also = (*uneven, rules.MIXED) if kinds else ()
    named = (batch.kind for batch in sampled.batches)
    return [kind for kind in named if kind in also or kinds & {fault_word(kind), fault_word(f"failed {kind}")}]


def holds_in_runs(arms: Arms[Sampled, Rescored]) -> Judgement:
    if (ours := arms.speculative.complete) is None:
        return cut_short(arms.speculative)
    if (theirs := arms.baseline.complete) is None:
        return no_baseline(arms.baseline)
    if not all(math.isfinite(position.logprob) for scored in theirs.scored for position in scored.positions):
        return Judgement("inconclusive", "the baseline's logprobs are not finite, so it cannot score sampled tokens")
    tokens = list(_tokens(ours.batches, theirs.scored))
    best, *_ = series = _events(tokens)
    served, refused = [batch for batch in ours.batches if not batch.rejection], refusals(ours.batches)
    metrics: Metrics = {"tokens": len(tokens), "sampled_tokens": len(best), **_shares(best)}
    metrics["false_alarm_rate"] = e_value_test.FALSE_ALARMS
    noise = widest(arms.noise_scores)
    by_arm = (_violations(arm.batches, theirs.scored, ours.penalizes_prompt, noise) for arm in (ours, theirs))
    passed = f"speculation lets none of {len(tokens):,} tokens escape its settings; {_tally(best)}"
    if undrafted := [kind_text(batch.kind) for batch in served if batch.drafts and not batch.drafts.proposed]:
        passed += f"; the engine drafted nothing with {', '.join(undrafted)}"
    share, unsampled = e_value_test.smallest_excess(series, _odds_error(noise)), refused.keys() >= set(_DISTRIBUTED)
    too_few = f"{len(best)} sampled tokens are too few to tell from greedy ones on this model; use a larger profile"
    fewest = min(Counter(rule_of(token.sampling) for token in tokens).values(), default=0)
    rate = detectable_rate(fewest)
    smallest = f"{share or 1:.0%} of sampled tokens decoded greedily, or a cut-off skipped on {rate} tokens"
    warnings = [_refusal(kind, said) for kind, said in refused.items()]
    violations, drafts = attribute(*by_arm), total(batch.drafts for batch in served)
    unclear = None if share or unsampled else too_few
    judgement = conclude(CODES, violations, drafts, passed, metrics, smallest, unclear=unclear, warnings=warnings)
    if judgement.verdict == "pass" and unsampled:
        return Judgement("unsupported", f"the server refuses sampled requests: {refused[rules.TEMPERATURE]}", metrics)
    return judgement


def _refusal(kind: str, said: str) -> Finding:
    summary = f"the server refuses requests with {kind_text(kind)}: {said}"
    return warning(f"refused.{_SETTINGS.get(kind, 'mixed_batch')}", summary)


def _odds_error(noise: Noise | None) -> float:
    """Noise in a logit flattens the odds of a token by up to half its variance."""
    return max(e_value_test.LEAST_ODDS_ERROR, float((noise.moves**2).mean()) if noise else 0)


def _tokens(batches: Sequence[RequestBatch], scored: Sequence[Scored]) -> Iterator[_Token]:
    views = {(each.prompt_id, each.tokens): each.positions for each in scored}
    for batch in batches:
        for answer in batch.finished:
            if sampling := answer.asked.sampling:
                positions = views[answer.asked.prompt_id, answer.tokens] if is_scored(answer) else None
                for index in range(len(answer.tokens)):
                    yield _Token(batch.kind, answer, sampling, index, positions[index] if positions else None)


def _violations(
    batches: Sequence[RequestBatch], scored: Sequence[Scored], penalizes_prompt: bool, noise: Noise | None
) -> Iterator[Violation]:
    yield from failed_requests(batches)
    tokens = list(_tokens(batches, scored))
    for rule in dict.fromkeys(rule_of(token.sampling) for token in tokens):
        ruled = [token for token in tokens if rule_of(token.sampling) == rule]
        escapes = [(token, escape) for token in ruled if (escape := _escape(token, penalizes_prompt))]
        if escapes and not (noise and _is_noise([escape for _, escape in escapes], len(ruled), noise)):
            token, escape = max(escapes, key=lambda pair: pair[1].nats)
            where = "" if token.kind == rule else f" in {token.kind}"
            what = f"token {token.index + 1} of a reply, id {token.id}, {escape.how}"
            summary = f"{kind_text(rule)} does not hold{where}: {what}"
            code = f"ignored_setting.{_SETTINGS[rule]}"
            yield violation(code, rule, summary, token.answer, count=len(escapes), of=len(ruled))
    best, *_ = series = _events(tokens)
    if example := next((token.answer for token in tokens if token.kind in _DISTRIBUTED), None):
        others = sum(not happened for _, happened in best)
        if e_value_test.too_often(series, _odds_error(noise)):
            how = "decoded greedily" if others <= _NEAR_TIES * len(best) else "too close to greedy"
            summary, count = f"sampled requests are {how}: {_tally(best)}", len(best) - others
            yield violation("wrong_distribution.too_greedy", "too_greedy", summary, example, count=count, of=len(best))
        elif e_value_test.too_seldom(series, _odds_error(noise)):
            summary = f"sampled requests favour unlikely tokens: {_tally(best)}"
            yield violation("wrong_distribution.too_flat", "too_flat", summary, example, count=others, of=len(best))


def _is_noise(escapes: Sequence[_Escape], tokens: int, noise: Noise) -> bool:
    """A token seems to escape by some nats only if its logit has moved by as many, and the wrong way."""
    expected = tokens * float(noise.share_over([escapes[0].margin])[0]) / 2
    beyond = [escape.nats for escape in escapes if escape.nats > noise.tolerance]
    within = len(beyond) <= noise.chaotic and math.inf not in beyond
    return within and len(escapes) <= poisson_limit(1 + expected, _FALSE_ALARMS)


def _escape(token: _Token, penalizes_prompt: bool) -> _Escape | None:
    rule, sampling, position = rule_of(token.sampling), token.sampling, token.position
    if rule == rules.BAN:
        return _Escape("is the token with that bias") if token.id in dict(sampling.bias) else None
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
    """A lower bound on the regret: a token that the baseline does not list may be better still."""
    sampling, answer = token.sampling, token.answer
    seen = Counter((answer.asked.prompt if penalizes_prompt else ()) + answer.tokens[: token.index])

    def adjusted(option: int, logprob: float) -> float:
        penalty = seen[option] * sampling.frequency_penalty + (option in seen) * sampling.presence_penalty
        return logprob + dict(sampling.bias).get(option, 0) - penalty

    return max(adjusted(*entry) for entry in position.top) - adjusted(token.id, position.logprob)


def _events(tokens: Sequence[_Token]) -> list[list[e_value_test.Event]]:
    """Top-1 hits, overall and for each sampling setting. The last series has the top-3 hits."""
    best: dict[str, list[e_value_test.Event]] = {rule: [] for rule in _DISTRIBUTED}
    listed: list[e_value_test.Event] = []
    for token in tokens:
        rule, top = rule_of(token.sampling), token.position.top[:_LISTED] if token.position else ()
        # A reply's first token comes from the prompt, never from a draft.
        if rule in best and token.index and len(top) == _LISTED:
            weights = [math.exp(logprob / token.sampling.temperature) for _, logprob in top]
            best[rule].append((weights[0] / (sum(weights) if rule == rules.TOP_K else 1), token.id == top[0][0]))
            listed += [(sum(weights), token.id in dict(top))] if rule == rules.TEMPERATURE else []
    return [[event for events in best.values() for event in events], *best.values(), listed]


def _shares(best: Sequence[e_value_test.Event]) -> Metrics:
    return {
        "best_tokens": sum(happened for _, happened in best),
        "best_tokens_expected": round(sum(chance for chance, _ in best), 1),
    }


def _tally(best: Sequence[e_value_test.Event]) -> str:
    happened, expected = _shares(best).values()
    return f"{happened} of {len(best):,} sampled tokens are the baseline's first choice, where {expected} should be"
