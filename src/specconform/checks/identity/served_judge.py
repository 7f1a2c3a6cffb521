"""The replies to other checks' traffic are right too: at every load and length, greedy or sampled."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from specconform._base.wording import plural
from specconform._evidence.batches import StoredRequest
from specconform._evidence.scores import Position
from specconform._evidence.served import ScoredReply, ServedReply
from specconform._evidence.verdict import Example
from specconform.checks._shared import e_value_test
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.noise import Noise, regret
from specconform.checks._shared.regrets import HIGHEST_JUMP
from specconform.checks._shared.violations import Violation, baseline_excuses
from specconform.checks.identity.part import Part

TRIGGERS = {
    "high_concurrency": "replies under a higher load",
    "long_prompt": "replies to a long prompt",
    "preemption": "replies of a load that the server preempted",
    "sampled": "sampled replies",
}
_ORDINARY = {
    "long_reply": "long replies",
    "batched": "replies sent in a batch",
    "alone": "replies sent alone",
}
_LONG_PROMPT = _LONG_REPLY = 1024
_SURELY_WRONG = 3.0  # nats, for one token by itself
_CHAOTIC_JUMPS = 2  # that rounding may cause in a sample
_EXCUSED_BY_A_JUMP = 4  # wrong tokens, by each in the baseline's own replies
_SAMPLED_ODDS_ERROR = 1.0


def suspects(scored: Sequence[ScoredReply]) -> dict[ScoredReply, list[int]]:
    """The replies and places that are wrong under the lowest tolerance that any noise gives."""
    return _wrong_replies(scored, Noise({}, 0))


def judge(scored: Sequence[ScoredReply], controls: Sequence[ScoredReply], noise: Noise, batch: int) -> Part:
    """`batch` is the concurrency at which identity's own prompts were sent."""
    scored = [each for each in scored if each.scored.positions]
    tolerance, tests = noise.wide_tolerance, _trigger_tests(batch)
    wrong = _wrong_replies(scored, noise)
    tokens = sum(len(each.scored.positions) for each in scored)
    judgement = Part(metrics={"scored_replies": len(scored), "scored_tokens": tokens})
    if scored:
        longest, highest = max(len(e.reply.prompt) for e in scored), max(e.reply.concurrency for e in scored)
        judgement.metrics |= {"scored_longest_prompt": longest, "scored_concurrency": highest}
        judgement.passed = (
            f"also right are {tokens:,} tokens in {len(scored)} replies of other checks, "
            f"with prompts of up to {longest:,} tokens and at concurrency up to {highest}"
        )
    if broken := [e.reply for e in scored if any(math.isnan(regret(view)) for view in e.scored.positions)]:
        judgement.unclear = (
            f"the baseline's logprobs are not finite on {len(broken)} of {len(scored)} replies to other checks, as "
            f"after a prompt of {len(broken[0].prompt):,} tokens: the model is broken there without speculation too"
        )
    judgement.left_out = [
        f"{TRIGGERS[trigger]} (no other check sent any)"
        for trigger in TRIGGERS
        if not any(tests[trigger](each.reply) for each in scored)
    ]
    if _is_a_rare_jump(wrong, noise):
        count = sum(map(len, wrong.values()))
        summary = (
            f"{plural(count, 'token')} in the replies of other checks had a regret over {tolerance:.3g} nats; "
            "so few count as noise unless another seed shows more"
        )
        judgement.warnings.append(warning("lone_wrong_token", summary, count, tokens))
        return judgement
    wrong_controls = _wrong_replies(controls, noise)
    for trigger, hit in _by_trigger(list(wrong), scored, tests):
        exposed = sum(tests[trigger](each.reply) for each in scored)
        alike = [each for each in controls if tests[trigger](each.reply)]
        ours, theirs = {e: wrong[e] for e in hit}, {e: wrong_controls[e] for e in alike if e in wrong_controls}
        both = baseline_excuses(len(ours), exposed, len(theirs), len(alike)) and not _dwarfs(ours, theirs, noise)
        judgement.violations.append(_violation(trigger, ours, exposed, tolerance, both=both))
    return judgement


def _dwarfs(
    ours: Mapping[ScoredReply, Sequence[int]], theirs: Mapping[ScoredReply, Sequence[int]], noise: Noise
) -> bool:
    """The controls were picked for being like the suspects, so even a rare jump in them excuses a few wrong tokens."""
    own, other = (sum(map(len, wrong.values())) for wrong in (ours, theirs))
    return _is_a_rare_jump(theirs, noise) and own > _EXCUSED_BY_A_JUMP * other


def _trigger_tests(batch: int) -> dict[str, Callable[[ServedReply], bool]]:
    """Of two that fit the wrong replies equally well, the first is named."""
    return {
        "alone": lambda reply: reply.concurrency == 1,
        "sampled": lambda reply: reply.temperature > 0,
        "preemption": lambda reply: reply.preempted,
        "long_prompt": lambda reply: len(reply.prompt) > _LONG_PROMPT,
        "high_concurrency": lambda reply: reply.concurrency > batch,
        "long_reply": lambda reply: len(reply.tokens) > _LONG_REPLY,
        "batched": lambda reply: reply.concurrency > 1,
    }


def _by_trigger(
    wrong: Sequence[ScoredReply], scored: Sequence[ScoredReply], tests: Mapping[str, Callable[[ServedReply], bool]]
) -> Iterator[tuple[str, list[ScoredReply]]]:
    """As few triggers as cover the wrong replies; among equals, the one that the fewest right replies share."""
    while wrong:
        hits = {trigger: [each for each in wrong if test(each.reply)] for trigger, test in tests.items()}
        fits = {
            trigger: (len(hit), -sum(tests[trigger](each.reply) for each in scored), trigger in TRIGGERS)
            for trigger, hit in hits.items()
        }
        trigger = max(fits, key=fits.__getitem__)
        yield trigger, hits[trigger]
        wrong = [each for each in wrong if each not in hits[trigger]]


def _wrong_replies(scored: Sequence[ScoredReply], noise: Noise) -> dict[ScoredReply, list[int]]:
    # Sampling draws an unlikely token now and then, so only their number tells: in one reply, or in all.
    sampled = {each: list(_outliers(each, noise)) for each in scored if each.reply.temperature}
    unlikely = [each for each, events in sampled.items() if _too_often(events, len(sampled) + 1)]
    if not unlikely and _too_often([event for events in sampled.values() for event in events], len(sampled) + 1):
        unlikely = list(sampled)
    judged = (each for each in scored if each in unlikely or each not in sampled)
    return {each: places for each in judged if (places := _wrong_places(each, noise.wide_tolerance))}


def _too_often(events: Sequence[e_value_test.Event], tests: int) -> bool:
    return bool(events) and e_value_test.too_often([events, *[()] * (tests - 1)], _SAMPLED_ODDS_ERROR)


def _wrong_places(each: ScoredReply, tolerance: float) -> list[int]:
    """A reply that loops meets the same place on every turn, which counts once."""
    reply, views = each.reply, enumerate(each.scored.positions, each.scored.start)
    allowed = tolerance + _penalty(reply)
    wrong = (index for index, view in views if (_is_outlier(view) if reply.temperature else regret(view) > allowed))
    return list({reply.tokens[max(0, index - 1) : index + 1]: index for index in wrong}.values())


def _penalty(reply: ServedReply) -> float:
    return abs(reply.sampling.presence_penalty) if reply.sampling else 0


def worst_place(each: ScoredReply) -> int:
    return max(enumerate(each.scored.positions, each.scored.start), key=lambda entry: regret(entry[1]))[0]


def _at(each: ScoredReply, index: int) -> Position:
    return each.scored.positions[index - each.scored.start]


def _is_outlier(view: Position) -> bool:
    return bool(view.top) and (not view.listed or view.logprob < view.top[-1][1])


def _outliers(each: ScoredReply, noise: Noise) -> Iterator[e_value_test.Event]:
    slack = noise.bulk_tolerance if noise.measured else 0
    views = (view for view in each.scored.positions if view.top)
    return ((_chance_of_outlier(view, each.reply, slack), _is_outlier(view)) for view in views)


def _chance_of_outlier(view: Position, reply: ServedReply, slack: float) -> float:
    """An upper bound on drawing none of the baseline's best few tokens. Top-k, top-p and min-p only lower it."""
    best, last, temperature = view.top[0][1], view.top[-1][1], reply.temperature
    slack += _penalty(reply)
    others = max(1 - sum(math.exp(logprob) for _, logprob in view.top), math.exp(last))
    log_others = math.log(others) - best + (last - best) * (1 / temperature - 1) + slack / temperature
    listed = sum(math.exp((logprob - best) / temperature) for _, logprob in view.top)
    return 1 / (1 + listed * math.exp(min(max(-log_others, -50), 50)))


def _is_a_rare_jump(wrong: Mapping[ScoredReply, Sequence[int]], noise: Noise) -> bool:
    if not wrong or any(each.reply.temperature for each in wrong):
        return False
    regrets = [regret(_at(each, index)) for each, places in wrong.items() for index in places]
    if noise.measured and noise.chaotic:
        return len(regrets) <= _CHAOTIC_JUMPS and max(regrets) <= HIGHEST_JUMP
    return len(regrets) == 1 and regrets[0] < _SURELY_WRONG + noise.wide_tolerance


def _violation(
    trigger: str, wrong: Mapping[ScoredReply, Sequence[int]], exposed: int, tolerance: float, *, both: bool
) -> Violation:
    each = min(wrong, key=lambda each: len(each.reply.prompt))
    reply, index = each.reply, worst_place(each)
    view = _at(each, index)
    limit = "far less likely than its temperature allows" if reply.temperature else f"tolerance {tolerance:.3g}"
    summary = (
        f"{plural(sum(map(len, wrong.values())), 'wrong token')} in {len(wrong)} of {exposed} "
        f"{(TRIGGERS | _ORDINARY)[trigger]}, such as a prompt of {len(reply.prompt):,} tokens "
        f"at concurrency {reply.concurrency} in {reply.check}"
    )
    lines = [
        f"prompt {reply.prompt_id}, temperature {reply.temperature:g}: token {index + 1} of {len(reply.tokens)} is id "
        f"{reply.tokens[index]}, where the baseline picks {view.top[0][0]}: "
        f"regret {'' if view.listed else 'over '}{regret(view):.3g}, {limit}"
    ]
    if excerpt := each.scored.excerpts.get(index):
        lines += [f"  {name + ':':13}{text!r}" for name, text in excerpt]
    asked = StoredRequest(
        prompt_id=reply.prompt_id, prompt=reply.prompt, max_tokens=len(reply.tokens), sampling=reply.sampling
    )
    example = Example(summary=summary, lines=tuple(lines), asked=asked, concurrency=reply.concurrency)
    code = f"wrong_token.{trigger}"
    return Violation(code, summary, tuple(lines), count=len(wrong), of=exposed, in_baseline=both, example=example)
