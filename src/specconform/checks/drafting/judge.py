"""The server drafts on every request that suits its drafter, k tokens a step, and counts them correctly."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from specconform._evidence.batches import BatchReply, RequestBatch
from specconform._evidence.run import Arms
from specconform._evidence.traffic import Shape, SpecDecodeCounts, total
from specconform._evidence.verdict import Finding, Metrics
from specconform._matrix.codes import with_triggers
from specconform._matrix.matrix import Case
from specconform.checks._shared.judgement import Judgement, cut_short, draft_metrics, failure, untested, warning
from specconform.checks._shared.statistics import detectable_rate
from specconform.checks._shared.violations import Violation, conclude, violation
from specconform.checks.drafting import evidence as kinds
from specconform.checks.drafting.evidence import FIRST, LONG, ONE_STEP, TOGETHER, Drafting

CODES = (
    "no_drafts",
    *with_triggers("idle_drafter", "new_request", "later_request", "long_prompt", "cache_off", "streamed"),
    *with_triggers("acceptance_collapse", "repeated", "under_load"),
    "wrong_k",
    "too_few_drafts",
    "wrong_counters",
)
_MATCH = 12  # the longest match that prompt lookup asks for by default
_LONGEST_PERIOD = 32
_SHORTEST_REPLY = 6
# Healthy drafters vary by a token or two. Only a fall below this share, by this many tokens, is a collapse.
_COLLAPSE = 0.5
_FEWEST_LOST = 5
_FEWEST_COPIED = 1 / 3
# The least share of the drafts that are due. Prompt lookup may need a few steps to find its match.
_FULL, _FULL_BY_LOOKUP = 0.85, 0.7
_FEWEST_ROUNDS = 6
_GENERAL = ("new_request", "later_request")
_TRIGGERS = {FIRST: "new_request", LONG: "long_prompt", kinds.CACHE_OFF: "cache_off", kinds.STREAMED: "streamed"}


@dataclass(frozen=True)
class _Request:
    """One that was sent alone, so that its counts are known on any engine."""

    kind: str
    answer: BatchReply
    drafts: SpecDecodeCounts

    @property
    def reply(self) -> tuple[tuple[int, ...], ...]:
        return self.answer.asked.prompt, self.answer.tokens

    @property
    def rounds(self) -> int:
        """The fewest steps that can have produced the reply: the prompt yields a token, and so does each step."""
        return max(0, self.answer.count - 1 - self.drafts.accepted)

    @property
    def counts(self) -> str:
        return (
            f"{self.drafts.proposed} drafted and {self.drafts.accepted} accepted for {self.answer.count} tokens, "
            f"after a prompt of {len(self.answer.asked.prompt):,}"
        )


def period(answer: BatchReply) -> int | None:
    """The length of the cycle that the prompt ends in, if the whole reply keeps to it."""
    text = answer.asked.prompt[-_MATCH - _LONGEST_PERIOD :] + answer.tokens
    tail = len(answer.tokens) + _MATCH
    fits = (n for n in range(1, _LONGEST_PERIOD + 1) if text[-tail:] == text[-tail - n : -n])
    return next(fits, None) if len(answer.tokens) >= _SHORTEST_REPLY else None


def collapsed(before: int, after: int) -> bool:
    return after < _COLLAPSE * before and before - after >= _FEWEST_LOST


def drafts_throughout(arms: Arms[Drafting, Any], case: Case) -> Judgement:
    if (evidence := arms.speculative.complete) is None:
        return cut_short(arms.speculative)
    drafts = total(batch.drafts for batch in evidence.batches)
    metrics: Metrics = {"requests": sum(len(batch.answers) for batch in evidence.batches), **draft_metrics(drafts)}
    if drafts is None:
        return Judgement("inconclusive", untested(drafts) or "", metrics)
    alone = [_Request(t.kind, t.answers[0], t.drafts) for t in evidence.batches if t.drafts and t.kind != TOGETHER]
    (one_step,) = (request for request in alone if request.kind == ONE_STEP)
    suitable = [request for request in alone if request is not one_step and _suits(request.answer, case)]
    if by_chance := case.is_prompt_lookup and not any(request.kind == FIRST for request in suitable):
        # The model keeps to no cycle. A reply that was drafted once can be drafted again.
        drafted = {r.reply for r in alone if r.kind == FIRST and collapsed(r.drafts.accepted, 0)}
        suitable = [request for request in alone if request.reply in drafted]
    if not any(request.kind == FIRST for request in suitable):
        why = "repeats too little for prompt lookup to copy" if case.is_prompt_lookup else "ends its replies at once"
        return Judgement("inconclusive", f"the model {why}; check the model and its template", metrics)
    if drafts.proposed == 0:
        summary = f"the server drafted nothing in {len(suitable)} requests that suit its drafter"
        return failure("no_drafts", summary, metrics, "Look in its log for a drafter that did not load.")
    width = max(request.drafts.proposed / max(request.drafts.steps, 1) for request in suitable)
    longest = max(len(request.answer.asked.prompt) for request in suitable)
    metrics |= {"suitable_requests": len(suitable), "longest_prompt": longest}
    idle = [request for request in suitable if not by_chance and _is_idle(request, case, evidence.shape, width)]
    busy = [request for request in suitable if request not in idle]
    violations = [
        *(each for batch in evidence.batches for each in _miscounts(batch, case.k, evidence.shape)),
        *_gave_up(idle, suitable),
        *_faded(busy),
    ]
    # A drafter that gives up on ordinary requests also drafts too little, alone and under load.
    sized: list[Violation] = []
    if not any(_trigger(request) in _GENERAL for request in idle):
        sized += _too_short([] if by_chance else busy, one_step, case)
        if not (by_chance or sized or any(each.kind in ("faded", "counters") for each in violations)):
            sized += _too_few(busy, case)
        sized += _under_load(evidence.batches)
    warnings = list(_useless_when_long(busy))
    if evidence.shape == "adaptive":
        warnings += [warning(each.code, f"{each.summary}, which the matrix's flags allow") for each in sized]
    else:
        violations += sized
    passed = (
        f"drafted on all {len(suitable)} suitable requests, with prompts of up to {longest:,} tokens, and under load; "
        "the counters agree"
    )
    smallest = f"no drafts on {detectable_rate(len(suitable))} requests, or half as many accepted a step under load"
    left_out = ["k and long prompts, since the model carries on no word cycle"] if by_chance else []
    of = len(evidence.batches)
    violations = [each if each.code.startswith("idle") else replace(each, of=of) for each in violations]
    return conclude(CODES, violations, drafts, passed, metrics, smallest, left_out=left_out, warnings=warnings)


def _suits(answer: BatchReply, case: Case) -> bool:
    return bool(period(answer)) if case.is_prompt_lookup else answer.count >= _SHORTEST_REPLY


def _fewest_proposed(k: int, steps: int) -> int:
    """An engine may cut a draft to the tokens that are left, so the last step may have none, the one before it one."""
    return sum(min(k, left) for left in range(steps))


def _reach(request: _Request, case: Case) -> int:
    """Prompt lookup may copy no more than one turn of a cycle."""
    return min(case.k, period(request.answer) or case.k) if case.is_prompt_lookup else case.k


def _is_idle(request: _Request, case: Case, shape: Shape, width: float) -> bool:
    if case.is_prompt_lookup:  # some engines count a full draft where they found no match
        reach = _reach(request, case)
        return request.drafts.accepted < _FEWEST_COPIED * (request.answer.count - 1) * reach / (reach + 1)
    expected = 0 if shape == "adaptive" else _fewest_proposed(min(case.k, math.ceil(width)), request.rounds)
    return request.drafts.proposed <= _COLLAPSE * expected


def _trigger(request: _Request) -> str:
    return _TRIGGERS.get(request.kind, "later_request")


def _gave_up(idle: Sequence[_Request], suitable: Sequence[_Request]) -> Iterator[Violation]:
    """A drafter that is idle on ordinary requests is idle on the others for the same reason."""
    triggers = [_trigger(request) for request in idle]
    if general := next((each for each in _GENERAL if each in triggers), None):
        triggers = [general] * len(idle)
    for trigger in dict.fromkeys(triggers):
        hit = [request for request, own in zip(idle, triggers, strict=True) if own == trigger]
        named = ", ".join(dict.fromkeys(request.kind for request in hit))
        summary = f"few or no drafts on {len(hit)} of {len(suitable)} suitable requests ({named}), like {hit[0].counts}"
        yield violation(f"idle_drafter.{trigger}", "idle", summary, hit[0].answer, count=len(hit), of=len(suitable))


def _faded(requests: Sequence[_Request]) -> Iterator[Violation]:
    """More drafts accepted the second time are harmless: some drafters remember."""
    first: dict[object, _Request] = {}
    for request in requests:
        earlier = first.setdefault(request.reply, request)
        if collapsed(earlier.drafts.accepted, request.drafts.accepted):
            summary = f"acceptance fades: the same reply had {earlier.drafts.accepted} drafts accepted at first, "
            summary += f"and {request.drafts.accepted} when {request.kind}"
            yield violation("acceptance_collapse.repeated", "faded", summary, request.answer)


def _too_short(requests: Sequence[_Request], one_step: _Request, case: Case) -> Iterator[Violation]:
    if any(r.drafts.proposed > (_reach(r, case) - 1) * r.drafts.steps for r in requests):
        return  # some step had a whole draft
    alike = [request for request in requests if request.answer.asked.prompt == one_step.answer.asked.prompt]
    if alike and one_step.answer.finish == "length" and one_step.drafts.proposed < _reach(alike[0], case):
        summary = f"k is {case.k}, but a reply with room for a full draft got {one_step.drafts.proposed} tokens drafted"
        yield violation("wrong_k", "k", summary, one_step.answer)
    for request in requests:
        # Where steps are not counted, the estimate includes those without a draft, which may be every other one.
        steps = request.drafts.steps // (2 if request.drafts.steps_estimated else 1)
        if request.drafts.proposed < _fewest_proposed(_reach(request, case), steps):
            yield violation("wrong_k", "k", f"k is {case.k}, but drafts are shorter: {request.counts}", request.answer)


def _due(request: _Request, case: Case) -> int:
    """The fewest tokens that a draft in every step comes to, with one step to spare.

    The limit can shorten the last drafts. But a shortened one that is accepted whole ends the reply, so each but the
    last two has a rejected token.
    """
    reach, rounds = _reach(request, case), request.rounds - 1
    shortened = min(rounds, request.drafts.proposed - request.drafts.accepted + 2)
    return _fewest_proposed(reach, shortened) + reach * (rounds - shortened)


def _too_few(requests: Sequence[_Request], case: Case) -> Iterator[Violation]:
    """Each draft may be whole while steps go by without one. Suffix decoding chooses a length for each."""
    if case.draft.method == "suffix" or not any(request.kind == kinds.MANY_STEPS for request in requests):
        return
    telling = [request for request in requests if request.kind != LONG and request.rounds >= _FEWEST_ROUNDS]
    share = _FULL_BY_LOOKUP if case.is_prompt_lookup else _FULL
    proposed, due = sum(r.drafts.proposed for r in telling), sum(_due(r, case) for r in telling)
    if proposed < share * due and due - proposed > case.k:
        worst = max(telling, key=lambda request: _due(request, case) - request.drafts.proposed)
        summary = f"the server drafts less than k = {case.k} allows: a reply that took {worst.rounds} steps or more "
        summary += f"should have at least {_due(worst, case)} tokens drafted, but has {worst.counts}"
        yield violation("too_few_drafts", "too_few", summary, worst.answer)


def _under_load(batches: Sequence[RequestBatch]) -> Iterator[Violation]:
    """The same requests, alone and together."""
    first = [batch for batch in batches if batch.kind == FIRST]
    together = next(batch for batch in batches if batch.kind == TOGETHER)
    alone, loaded = total(batch.drafts for batch in first), together.drafts
    assert alone and loaded
    rounds = [
        max(drafts.steps, sum(answer.count - 1 for answer in answers) - drafts.accepted, 1)
        for drafts, answers in ((alone, [batch.answers[0] for batch in first]), (loaded, together.answers))
    ]
    before, after = alone.accepted / rounds[0], loaded.accepted / rounds[1]
    if after < _COLLAPSE * before and alone.accepted - loaded.accepted >= _FEWEST_LOST * math.sqrt(len(first)):
        summary = f"acceptance collapses under load: the same requests have an accept length of {1 + before:.2f} "
        summary += f"alone, and {1 + after:.2f} at concurrency {together.traffic.concurrency}"
        yield violation("acceptance_collapse.under_load", "load", summary, together.answers[0])


def _useless_when_long(requests: Sequence[_Request]) -> Iterator[Finding]:
    long = [request for request in requests if request.kind == LONG]
    if useless := [r for r in long if r.drafts.accepted == 0 and collapsed(long[0].drafts.accepted, 0)]:
        summary = f"no draft is accepted on a long prompt: {useless[0].counts}; the drafter may know only short ones"
        yield warning("acceptance_collapse.long_prompt", summary, len(useless), len(long))


def _miscounts(batch: RequestBatch, k: int, shape: Shape) -> Iterator[Violation]:
    drafts, requests = batch.drafts, len(batch.answers)
    assert drafts
    delivered = sum(answer.count for answer in batch.answers)
    own = total(reply.drafts for reply in batch.traffic.replies)
    # A limit or an end token can cut the last run, and a scheduler that works ahead can count one more step.
    spare = requests * (k if drafts.steps_estimated else 2 * k + 1)
    positions = (drafts.steps, *drafts.per_position)
    counts = f"{drafts.proposed} tokens drafted and {drafts.accepted} accepted"
    counts += "" if drafts.steps_estimated else f" in {drafts.steps} steps"
    code, problem = "wrong_counters", None
    if drafts.accepted > drafts.proposed:
        problem = f"the counters disagree: {counts}"
    elif shape != "adaptive" and (drafts.proposed if shape == "chain" else drafts.accepted) > k * drafts.steps:
        code, problem = "wrong_k", f"k is {k}, but drafts are longer: {counts}"
    elif requests + drafts.accepted + (0 if shape == "adaptive" else drafts.steps) > delivered + spare:
        problem = f"the counters disagree with the {delivered} tokens delivered, or k is over {k}: {counts}"
    elif drafts.per_position and (sum(positions[1:]) != drafts.accepted or sorted(positions)[::-1] != list(positions)):
        problem = f"the counters disagree: {counts}, but by position {list(drafts.per_position)}"
    elif own and (own.proposed, own.accepted) != (drafts.proposed, drafts.accepted):
        problem = f"the counters disagree: {counts}, but the replies say {own.proposed} and {own.accepted}"
    if problem:
        yield violation(code, "counters", problem, batch.answers[0], batch.kind)
