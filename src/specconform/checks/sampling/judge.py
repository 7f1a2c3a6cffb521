"""logit_bias, penalties and cut-offs hold for every token, and sampled tokens follow the baseline's distribution."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from specconform._evidence.batches import RequestBatch
from specconform._evidence.run import Arms
from specconform._evidence.scores import Position, Scored
from specconform._evidence.traffic import SpecDecodeCounts, total
from specconform._evidence.verdict import Finding, Metrics
from specconform._matrix.codes import with_triggers
from specconform.checks._shared import e_value_test
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline, warning
from specconform.checks._shared.noise import Noise, widest
from specconform.checks._shared.statistics import detectable_rate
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
from specconform.checks.sampling import sampled_drafts, table, table_rules, temperature
from specconform.checks.sampling.escapes import Escape, is_noise
from specconform.checks.sampling.evidence import Rescored, Sampled
from specconform.checks.sampling.tokens import LISTED, Token, odds_error, rule_of, tokens_of

CODES = (
    "wrong_token.sampled",
    *with_triggers("wrong_distribution", "too_greedy", "too_flat", "defaults"),
    *with_triggers("ignored_setting", "ban", "logit_bias", "penalty", "min_p", "top_p", "top_k"),
    *(row.code for row in table.ROWS),
    "acceptance_collapse.sampled",
)

# In nats, and wider than the noise of most models. A token that escapes a setting is off by several.
_PENALTY_MARGIN = 1.0
_CUT_OFF_MARGIN = 1.5
_NEAR_TIES = 0.04  # the share of tokens in which two greedy decoders may differ
_DISTRIBUTED = (rules.TOP_K, rules.TEMPERATURE)
_SETTINGS = {
    rules.BAN: "ban",
    rules.BIAS: "logit_bias",
    rules.PENALTY: "penalty",
    rules.MIN_P: "min_p",
    rules.TOP_P: "top_p",
    rules.TOP_K: "top_k",
    rules.TEMPERATURE: "temperature",
    rules.ORDINARY: "temperature",
}


def broken_rules(sampled: Sampled, scored: Sequence[Scored]) -> list[str]:
    """The kinds of request batch that the baseline has to repeat."""
    kinds = {each.kind for each in _violations(sampled.batches, scored, sampled.penalizes_prompt, None)}
    uneven = _DISTRIBUTED if kinds & {"too_greedy", "too_flat"} else ()
    also = (*uneven, rules.MIXED) if kinds else ()
    named = dict.fromkeys(batch.kind for batch in sampled.batches)
    return [kind for kind in named if kind in also or kinds & {fault_word(kind), fault_word(f"failed {kind}")}]


def holds_in_runs(arms: Arms[Sampled, Rescored]) -> Judgement:
    if (ours := arms.speculative.complete) is None:
        return cut_short(arms.speculative)
    if (theirs := arms.baseline.complete) is None:
        return no_baseline(arms.baseline)
    if not all(math.isfinite(position.logprob) for scored in theirs.scored for position in scored.positions):
        return Judgement("inconclusive", "the baseline's logprobs are not finite, so it cannot score sampled tokens")
    tokens = list(tokens_of(ours.batches, theirs.scored))
    best, *_ = series = _events(tokens)
    served, refused = [batch for batch in ours.batches if not batch.rejection], refusals(ours.batches)
    metrics: Metrics = {"tokens": len(tokens), "sampled_tokens": len(best), **_shares(best)}
    metrics["false_alarm_rate"] = e_value_test.FALSE_ALARMS
    noise = widest(arms.noise_scores)
    by_arm = (_violations(arm.batches, theirs.scored, ours.penalizes_prompt, noise) for arm in (ours, theirs))
    passed = f"speculation lets none of {len(tokens):,} tokens escape its settings; {_tally(best)}"
    rows = table_rules.judge(ours, theirs, noise)
    passed += f"; {len(rows.held)} more settings act as on the baseline" if rows.held else ""
    metrics |= {"compared_settings": len(rows.held)} if ours.table else {}
    if undrafted := _undrafted(served, ours.table):
        passed += f"; the engine drafted nothing with {', '.join(undrafted)}"
    share, unsampled = e_value_test.smallest_excess(series, odds_error(noise)), refused.keys() >= set(_DISTRIBUTED)
    too_few = f"{len(best)} sampled tokens are too few to tell from greedy ones on this model; use a larger profile"
    fewest = min(Counter(rule_of(token.sampling) for token in tokens).values(), default=0)
    rate = detectable_rate(fewest)
    smallest = f"{share or 1:.0%} of sampled tokens decoded greedily, or a cut-off skipped on {rate} tokens"
    warnings = {each.code: each for each in (_refusal(*pair) for pair in reversed(refused.items()))}
    violations, drafts = attribute(*by_arm), total(batch.drafts for batch in served)
    unclear, left_out = None if share or unsampled else too_few, rows.left_out
    if not unsampled:
        violations += _unexplained(rows.violations, violations)
        violations += sampled_drafts.violations(ours.batches)
        left_out += sampled_drafts.left_out(ours.batches)
    else:  # the server's defaults may ask for sampling too
        violations += (each for each in rows.violations if each.scope != table.DEFAULTS.title)
    warned = [*reversed(warnings.values()), *rows.warnings.values()]
    judgement = conclude(
        CODES, violations, drafts, passed, metrics, smallest, left_out=left_out, unclear=unclear, warnings=warned
    )
    if judgement.verdict == "pass" and unsampled:
        return Judgement("unsupported", f"the server refuses sampled requests: {refused[rules.TEMPERATURE]}", metrics)
    return judgement


def _undrafted(batches: Sequence[RequestBatch], of_table: Sequence[RequestBatch]) -> list[str]:
    """Of the table's batches only those sent alone count, since the others have a neighbour."""
    titles = {row.kind: row.title for row in table.ROWS if not row.is_paired}
    alone = [each for each in of_table if each.kind in titles and each.traffic.concurrency == 1 and not each.rejection]
    counts: dict[str, list[SpecDecodeCounts | None]] = {}
    for batch in *batches, *alone:
        counts.setdefault(titles.get(batch.kind) or kind_text(batch.kind), []).append(batch.drafts)
    return [name for name, own in counts.items() if (drafts := total(own)) and not drafts.proposed]


def _unexplained(found: Sequence[Violation], earlier: Sequence[Violation]) -> list[Violation]:
    """A sampler that is wrong at any temperature is wrong with the defaults too, and may repeat itself."""
    if not any(each.code.startswith(("wrong_token", "wrong_distribution")) for each in earlier if not each.in_baseline):
        return list(found)
    return [each for each in found if not each.code.startswith(("wrong_distribution", "repeated_sample"))]


def _refusal(kind: str, said: str) -> Finding:
    summary = f"the server refuses requests with {kind_text(kind)}: {said}"
    return warning(f"refused.{_SETTINGS.get(kind, 'mixed_batch')}", summary)


def _violations(
    batches: Sequence[RequestBatch], scored: Sequence[Scored], penalizes_prompt: bool, noise: Noise | None
) -> Iterator[Violation]:
    yield from failed_requests(batches)
    tokens = list(tokens_of(batches, scored))
    for rule in dict.fromkeys(rule_of(token.sampling) for token in tokens):
        ruled = [token for token in tokens if rule_of(token.sampling) == rule]
        escapes = [(token, escape) for token in ruled if (escape := _escape(token, penalizes_prompt))]
        if escapes and not is_noise([escape for _, escape in escapes], len(ruled), noise):
            token, escape = max(escapes, key=lambda pair: pair[1].nats)
            where = "" if token.kind == rule else f" in {token.kind}"
            what = f"token {token.index + 1} of a reply, id {token.id}, {escape.how}"
            summary = f"{kind_text(rule)} does not hold{where}: {what}"
            code = f"ignored_setting.{_SETTINGS[rule]}"
            yield violation(code, rule, summary, token.answer, count=len(escapes), of=len(ruled))
    uneven = list(_uneven(tokens, noise))
    ordinary = temperature.violations([token for token in tokens if rule_of(token.sampling) == rules.ORDINARY], noise)
    yield from uneven or ordinary


def _uneven(tokens: Sequence[Token], noise: Noise | None) -> Iterator[Violation]:
    best, *_ = series = _events(tokens)
    if example := next((token.answer for token in tokens if token.kind in _DISTRIBUTED), None):
        others = sum(not happened for _, happened in best)
        if e_value_test.too_often(series, odds_error(noise)):
            how = "decoded greedily" if others <= _NEAR_TIES * len(best) else "too close to greedy"
            summary, count = f"sampled requests are {how}: {_tally(best)}", len(best) - others
            yield violation("wrong_distribution.too_greedy", "too_greedy", summary, example, count=count, of=len(best))
        elif e_value_test.too_seldom(series, odds_error(noise)):
            summary = f"sampled requests favour unlikely tokens: {_tally(best)}"
            yield violation("wrong_distribution.too_flat", "too_flat", summary, example, count=others, of=len(best))


def _escape(token: Token, penalizes_prompt: bool) -> Escape | None:
    rule, sampling, position = rule_of(token.sampling), token.sampling, token.position
    if rule == rules.BAN:
        return Escape("is the token with that bias") if token.id in dict(sampling.bias) else None
    if rule == rules.BIAS:
        return None if token.id in dict(sampling.bias) else Escape("is none of those with a bias of 100")
    if position is None or len(position.top) < LISTED or rule in (rules.TEMPERATURE, rules.ORDINARY):
        return None
    if rule == rules.PENALTY:
        nats = _penalized_regret(token, position, penalizes_prompt)
        escape = Escape(f"is {nats:.3g} nats behind the best once the penalty is applied", nats, _PENALTY_MARGIN)
    else:
        # Engines apply the temperature before or after a cut-off; this floor is the lower of the two.
        floor = position.top[max(sampling.top_k, 1) - 1][1] + sampling.temperature * math.log(sampling.min_p or 1)
        nats = floor - position.logprob
        escape = Escape(f"is {nats:.3g} nats below the cut-off", nats, _CUT_OFF_MARGIN)
    return escape if escape.nats > escape.margin else None


def _penalized_regret(token: Token, position: Position, penalizes_prompt: bool) -> float:
    """A lower bound on the regret: a token that the baseline does not list may be better still."""
    sampling, answer = token.sampling, token.answer
    seen = Counter((answer.asked.prompt if penalizes_prompt else ()) + answer.tokens[: token.index])

    def adjusted(option: int, logprob: float) -> float:
        penalty = seen[option] * sampling.frequency_penalty + (option in seen) * sampling.presence_penalty
        return logprob + dict(sampling.bias).get(option, 0) - penalty

    return max(adjusted(*entry) for entry in position.top) - adjusted(token.id, position.logprob)


def _events(tokens: Sequence[Token]) -> list[list[e_value_test.Event]]:
    """Top-1 hits, overall and for each sampling setting. The last series has the top-3 hits."""
    best: dict[str, list[e_value_test.Event]] = {rule: [] for rule in _DISTRIBUTED}
    listed: list[e_value_test.Event] = []
    for token in tokens:
        rule, top = rule_of(token.sampling), token.position.top[:LISTED] if token.position else ()
        # A reply's first token comes from the prompt, never from a draft.
        if rule in best and token.index and len(top) == LISTED:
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
