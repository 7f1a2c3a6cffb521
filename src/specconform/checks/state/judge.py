"""What a request gets does not depend on the requests before it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise

from specconform._base.wording import plural
from specconform._evidence.batches import BatchReply, RequestBatch
from specconform._evidence.run import Arms
from specconform._evidence.scores import Scores
from specconform._evidence.traffic import total
from specconform._evidence.verdict import Metrics
from specconform._matrix.codes import with_triggers
from specconform._matrix.matrix import Case
from specconform.checks._shared import noise as noises
from specconform.checks._shared import regrets
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline, untested
from specconform.checks._shared.noise import Noise
from specconform.checks._shared.violations import Violation, attribute, conclude, violation
from specconform.checks.drafting.judge import collapsed
from specconform.checks.identity.settings import IdentitySettings
from specconform.checks.state import changes_judge
from specconform.checks.state import evidence as kinds
from specconform.checks.state.evidence import NEW, Changed, Replayed, Series

CODES = (
    *with_triggers("wrong_token", "new_prompt", "cache_hit", "later_turn", "after_request", "after_cancel"),
    *with_triggers("wrong_token", "block_boundary", "speculated_block", *changes_judge.TRIGGERS.values()),
    "lost_text.early_stop",
    "acceptance_collapse.repeated",
    *changes_judge.CODES,
    "lost_cache_reuse",
)

# The noise is measured on far fewer tokens than identity has.
_SLACK = 1.5
_TRIGGERS = {
    NEW: "new_prompt",
    kinds.AGAIN: "cache_hit",
    kinds.SHORTER_THAN_CACHED: "cache_hit",
    kinds.SHARED_PREFIX: "cache_hit",
    kinds.LATER_TURN: "later_turn",
    kinds.BESIDE_CANCELLED: "after_cancel",
    kinds.AFTER[kinds.CANCELLED]: "after_cancel",
    kinds.CROSSING: "block_boundary",
    kinds.RECALL: "speculated_block",
    kinds.RESUMED: "speculated_block",
    **{kinds.AFTER_CHANGE[kind]: trigger for kind, trigger in changes_judge.TRIGGERS.items()},
}


def judged(series: Series) -> Iterator[tuple[RequestBatch, BatchReply]]:
    """The greedy requests of full length. The others are only there to leave something behind."""
    length = series.batches[0].answers[0].asked.max_tokens
    for batch in series.batches:
        yield from ((batch, a) for a in batch.finished if a.asked.max_tokens == length and not a.asked.sampling)
    for batch in chain(series.blocks.batches if series.blocks else (), *(each.batches for each in series.changes)):
        yield from ((batch, answer) for answer in batch.finished)


def is_independent(arms: Arms[Series, Replayed], case: Case) -> Judgement:
    ours, replayed = arms.speculative.complete, arms.baseline.complete
    if ours is None:
        return cut_short(arms.speculative)
    if replayed is None or replayed.scores is None:
        return no_baseline(arms.baseline)
    theirs, scores, cap = replayed.series[case.id], replayed.scores, case.settings(IdentitySettings).max_tolerance
    if problem := regrets.unfit_baseline(scores):
        return Judgement("inconclusive", problem)
    own, noise = noises.measure(scores), noises.widest(scores, arms.noise_scores)
    least = _SLACK * own.bulk_tolerance if own.measured else cap or noises.UNMEASURED_TOLERANCE
    tolerance = max(least, noise.tolerance if noise else 0)
    stated = min(tolerance, max(cap, own.bulk_tolerance)) if cap else tolerance
    answers = [answer for _, answer in judged(ours)]
    drafts = total(batch.drafts for batch, _ in judged(ours))
    tokens, cached, due = sum(len(answer.tokens) for answer in answers), _reused(ours), _reused(theirs)
    metrics: Metrics = {"requests": len(answers), "tokens": tokens, "cached_tokens": cached}
    metrics |= {"baseline_cached_tokens": due, "tolerance": round(stated, 4) if scores.outputs else None}
    speculated, changes = _speculated_blocks(ours), [each.kind for each in ours.changes if each.batches or each.fault]
    metrics |= {"cache_block": ours.cache_block, "speculated_blocks_reused": speculated}
    metrics |= {"crossings": len(ours.blocks.written_from)} if ours.blocks else {}
    metrics |= {"state_changes": " ".join(changes)} if changes else {}
    every = regrets.outputs_in(scores)
    outputs = [every[answer.asked.prompt_id, answer.tokens] for answer in answers]
    beyond = {output: flips for output in outputs if (flips := output.wrong_tokens(noise, tolerance))}
    jumps = beyond if regrets.is_a_lone_jump(beyond, scores, noise) else {}
    wrong = _wrong_replies(ours, theirs, scores, own, noise, tolerance, case.k)
    wrong = _excused_after_changes(wrong, replayed.changes, scores, tolerance)
    wrong = [each for each in wrong if not (jumps and each.code.startswith("wrong_token"))]
    passed = f"{len(answers)} replies do not depend on what came before them; "
    if cached is None or not due:
        passed += "reuse was not tested, since the baseline shows no hits in its prefix cache"
    else:
        passed += f"the prefix cache served {cached:,} tokens, and {due:,} without speculation"
    if speculated:
        unit = (
            plural(speculated, "token")
            if ours.cache_block == 1
            else f"{plural(speculated, 'block')} of {ours.cache_block:,} tokens"
        )
        passed += f"; it reused {unit} written during speculation"
    passed += (
        f"; all is as before after {', '.join(kinds.CHANGES[each.kind] for each in tried)}"
        if (tried := [each for each in ours.changes if each.batches and not each.fault])
        else ""
    )
    left_out = [*_reuse_left_out(ours, speculated), *changes_judge.left_out(ours, case)]
    ties = [output for output in outputs if output in jumps or output not in beyond]
    unclear = regrets.unreliable_baseline(scores, own) or regrets.over_the_cap(cap, own if own.measured else None, ties)
    violations = [*wrong, *_drafting_depends(ours), *_reuse_lost(ours, theirs)]
    violations += changes_judge.violations(ours, replayed.changes, case)
    smallest = regrets.smallest_wrong(stated, tokens, noise)
    warnings = [regrets.lone_jump_warning(jumps, tolerance)] if jumps else []
    return conclude(
        CODES, violations, drafts, passed, metrics, smallest, left_out=left_out, unclear=unclear, warnings=warnings
    )


def _wrong_replies(
    ours: Series, theirs: Series, scores: Scores, own: Noise, noise: Noise | None, tolerance: float, k: int
) -> list[Violation]:
    """Excused by the wrong tokens in the baseline's reply to the same request, and then counted by reply."""
    outputs = regrets.outputs_in(scores)

    def violations_of(series: Series) -> Iterator[tuple[Violation, bool]]:
        wrong_when_new = set[tuple[str, tuple[int, ...]]]()
        for batch, answer in judged(series):
            output = outputs[key := (answer.asked.prompt_id, answer.tokens)]
            got, right = answer.tokens, output.reference.tokens
            # A last run that is cut at the limit is a matter of stopping.
            at_limit = answer.finish == "length" and len(got) >= answer.asked.max_tokens - k
            scope = batch.kind, answer.asked.prompt_id
            if flips := output.wrong_tokens(noise, tolerance):
                wrong_when_new |= {key} if batch.kind == NEW else set()
                # The same wrong reply as before the cache held anything does not come from the cache.
                trigger = "new_prompt" if key in wrong_when_new else _TRIGGERS.get(batch.kind, "after_request")
                summary, lines = f"{batch.kind} gets a wrong token", output.show(flips[0], tolerance)
                found = violation(f"wrong_token.{trigger}", batch.kind, summary, answer, *lines, scope=scope)
                yield replace(found, count=len(flips), of=len(got)), output.is_excused(flips, own)
            elif len(got) < len(right) and got == right[: len(got)] and not at_limit:
                summary = f"{batch.kind} ends after {len(got)} tokens of {len(right)}"
                yield violation("lost_text.early_stop", batch.kind, summary, answer, scope=scope), False

    found, replies = list(violations_of(ours)), len(list(judged(ours)))
    attributed = attribute((each for each, _ in found), (each for each, _ in violations_of(theirs)))
    return [
        replace(each, count=1, of=replies, in_baseline=each.in_baseline or excused)
        for each, (_, excused) in zip(attributed, found, strict=True)
    ]


def _excused_after_changes(
    wrong: list[Violation], theirs: Sequence[Changed], scores: Scores, tolerance: float
) -> list[Violation]:
    """The baseline's replies after a route are not scored, so only the first token that differs is known."""
    garbled = set[object]()
    for batch in (batch for changed in theirs for batch in changed.batches):
        answer = batch.answers[0]
        if right := scores.reference.get(answer.asked.prompt_id):
            at = regrets.shared_prefix(answer.tokens, right.tokens)
            for token, position in zip(answer.tokens[at : at + 1], right.positions[at:], strict=False):
                if noises.regret(noises.position_of(token, position)) > tolerance:
                    garbled.add((batch.kind, answer.asked.prompt_id))
    return [replace(each, in_baseline=True) if each.scope in garbled else each for each in wrong]


def _speculated_blocks(series: Series) -> int:
    """Cache hits beyond the prompt of the request before: only its reply can have written those blocks."""
    block = series.cache_block
    turns = (
        pair for pair in pairwise(series.batches) if pair[1].kind == kinds.LATER_TURN and not untested(pair[0].drafts)
    )
    hits = ((turn.answers[0].cached or 0) // block - len(last.answers[0].asked.prompt) // block for last, turn in turns)
    return sum(max(0, each) for each in hits) + (series.blocks.reused(block) if series.blocks else 0)


def _reuse_left_out(series: Series, speculated: int) -> Iterator[str]:
    if series.blocks and not speculated:
        yield f"blocks written during speculation ({series.blocks.left_out or 'the prefix cache served none'})"
    if series.replicas > 1:
        yield f"how much the prefix cache serves (a request may go to any of {series.replicas} replicas)"


def _drafting_depends(series: Series) -> Iterator[Violation]:
    """More drafts accepted than at first are harmless: some drafters remember."""
    first: dict[object, int] = {}
    requests = list(judged(series))
    for batch, answer in requests:
        if batch.drafts is None or len(batch.answers) > 1 or batch.kind in kinds.AFTER_CHANGE.values():
            continue
        # A later request is no measure: it may be counted together with a stream that was cancelled before it.
        reply, accepted = (answer.asked.prompt, answer.tokens), batch.drafts.accepted
        if batch.kind == NEW:
            first[reply] = accepted
        elif collapsed(before := first.get(reply, 0), accepted):
            summary = f"{batch.kind} has {accepted} drafts accepted, where the same reply had {before}"
            yield violation("acceptance_collapse.repeated", "drafting", summary, answer, of=len(requests))


def _reused(series: Series) -> int | None:
    both_arms = judged(series.model_copy(update={"changes": ()}))
    counts = [answer.cached for _, answer in both_arms if answer.cached is not None]
    return sum(counts) if counts else None


def _reuse_lost(ours: Series, theirs: Series) -> Iterator[Violation]:
    """Judged where a request builds on the one just before it, which leaves nothing to the cache's choices."""
    if ours.replicas > 1:
        return
    for before, batch, other in zip(ours.batches, ours.batches[1:], theirs.batches[1:], strict=False):
        last, answer, cached = before.answers[0], batch.answers[0], other.answers[0].cached
        if answer.cached is None or cached is None or last.finish is None or len(batch.answers) > 1:
            continue
        held = regrets.shared_prefix(last.asked.prompt + last.tokens[:-1], answer.asked.prompt)
        due = min(cached, held - held % ours.cache_block)
        # A drafter that reads hidden states has the last block computed again.
        if 2 * due >= len(answer.asked.prompt) and collapsed(due - ours.cache_block, answer.cached):
            summary = (
                f"cache reuse is lost: {batch.kind} gets {answer.cached:,} of its {len(answer.asked.prompt):,} tokens "
                f"from the prefix cache, and {cached:,} without speculation"
            )
            yield violation("lost_cache_reuse", "reuse", summary, answer, of=len(ours.batches))
