"""What an upgrade does to both arms alike, which no comparison between the arms can show."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from specconform._base.wording import plural
from specconform._evidence.run import Arms
from specconform._evidence.scores import ApprovedOutputs, GreedyOutputs, Position, RenderedPrompt, Scored
from specconform._matrix.profiles import OUTPUT_TOKENS
from specconform.checks._shared import noise as noises
from specconform.checks._shared import template
from specconform.checks._shared.comparison import CaseInRun
from specconform.checks._shared.regrets import shared_prefix, unfit_baseline
from specconform.checks._shared.violations import Violation, quoted
from specconform.checks.identity.check import CHECK as IDENTITY

# Another build has other kernels throughout, so it may be this much further off than a baseline is from itself.
_TOKEN_SLACK, _MEAN_SLACK = 1.5, 3
_CONTEXT_MARGIN = 32
_DATE_TOKENS = 12


class _Limits(NamedTuple):
    regret: float  # of any one token, in nats
    mean_move: float


# The least that is allowed, for kernels that neither run took; and the same where neither shows its noise at all.
_LEAST, _UNMEASURED = _Limits(1, 0.1), _Limits(2.5, 0.3)


class Moved(NamedTuple):
    violations: list[Violation]
    tokens: int  # that were compared
    mean_move: float
    limits: _Limits


def written_in(arms: Arms[Any, Any] | None) -> GreedyOutputs | None:
    """The baseline's outputs in `identity`."""
    outputs, scores = (arms.speculative.complete, arms.baseline.complete) if arms else (None, None)
    if outputs is None or scores is None or unfit_baseline(scores):
        return None
    own = {name: scored for name, scored in scores.reference.items() if name in outputs.prompts}
    return GreedyOutputs(prompts=outputs.prompts, outputs=own, conversations=outputs.conversations)


def moved(old: CaseInRun, new: CaseInRun) -> Moved | None:
    """How far the new baseline's logprobs are from the approved one's, along the approved one's outputs."""
    then, now = (written_in(side.arms.get(IDENTITY.name)) for side in (old, new))
    if then is None or now is None:
        return None
    measured = [noises.measure(side.arms[IDENTITY.name].baseline.complete) for side in (old, new)]  # type: ignore[arg-type]
    shown = [noise for noise in measured if not noise.silent]
    limits = _Limits(
        max([_LEAST.regret, *(_TOKEN_SLACK * noise.tolerance for noise in shown)]),
        max([_LEAST.mean_move, *(_MEAN_SLACK * float(noise.moves.mean()) for noise in shown)]),
    )
    limits, rescored = limits if shown else _UNMEASURED, _rescored(old, new)
    views = {
        name: list(_views(output, rescored.scored.get(name), _own(name, then, now)))
        for name, output in then.outputs.items()
        # Where a baseline disagrees with itself, identity has a finding, or had one.
        if not any(name in noise.bugs for noise in measured)
    }
    moves = [abs(_lead(token, a) - _lead(token, b)) for own in views.values() for token, a, b in own]
    if not moves:
        return Moved([], 0, 0, limits)
    worst = {name: max(noises.regret(b) for _, _, b in own) for name, own in views.items() if own}
    mean, far = float(np.mean(moves)), [name for name, regret in worst.items() if regret > limits.regret]
    if not far and mean <= limits.mean_move:
        return Moved([], len(moves), mean, limits)
    name = max(worst, key=worst.__getitem__)
    summary = (
        f"the model's outputs have moved, without speculation too: by {mean:.2g} nats a token, where a change of "
        f"kernels explains {limits.mean_move:.2g}; {len(far)} of {len(worst)} approved outputs have a token with a "
        f"regret over {limits.regret:.2g} nats"
    )
    lines = (f"the worst is prompt {name}, at {worst[name]:.3g} nats: {quoted(then.prompts[name].text)}",)
    count = len(far) if mean <= limits.mean_move else len(worst)
    return Moved([Violation("changed_output", summary, lines, count=count, of=len(worst))], len(moves), mean, limits)


def _rescored(old: CaseInRun, new: CaseInRun) -> ApprovedOutputs:
    """A replay may be held against another run than the one whose outputs were scored."""
    scores = new.approved_outputs.evidence
    return scores if scores and scores.run_id == old.run_id else ApprovedOutputs(run_id="", scored={}, rendered={})


def _own(name: str, then: GreedyOutputs, now: GreedyOutputs) -> Scored | None:
    same_prompt = name in now.prompts and now.prompts[name].tokens == then.prompts[name].tokens
    return now.outputs.get(name) if same_prompt else None


def _views(old: Scored, rescored: Scored | None, own: Scored | None) -> Iterator[tuple[int, Position, Position]]:
    """Each approved token, as the old and the new baseline see it. Its own output serves up to where the two part."""
    positions: list[Position] = []
    if rescored and rescored.tokens == old.tokens[: len(rescored.tokens)]:
        positions = list(rescored.positions)
    if own:  # first, because the scores may come from a later boot than the rest of the evidence
        reach = shared_prefix(old.tokens, own.tokens) + 1
        written = list(map(noises.position_of, old.tokens[:reach], own.positions))
        # Where the two part, its own output may give only a bound on the approved token's logprob.
        written[-1:] = sorted([*written[-1:], *positions[len(written) - 1 : len(written)]], key=noises.regret)[-1:]
        positions[: len(written)] = written
    views = zip(old.tokens, old.positions, positions, strict=False)
    return ((token, then, now) for token, then, now in views if len(then.top) > 1 and len(now.top) > 1)


def _lead(token: int, position: Position) -> float:
    """The token's logprob less that of the best other token."""
    return position.logprob - next(logprob for other, logprob in position.top if other != token)


def _speculative_outputs(side: CaseInRun) -> Any:
    return side.arms[IDENTITY.name].speculative.evidence if IDENTITY.name in side.arms else None


def changed_template(old: CaseInRun, new: CaseInRun) -> tuple[list[Violation], str | None]:
    """Also a warning, if the runs cannot show whether a difference is only the date."""
    then, now = _speculative_outputs(old), _speculative_outputs(new)
    if then is None or now is None:
        return [], None
    decoded, pairs = _rescored(old, new).rendered, []
    for name, after in (now.prompts | now.conversations).items():
        before = then.conversations.get(name) if name in now.conversations else then.prompts.get(name)
        if before and before.text == after.text and _is_comparable(name, before, after, old, new):
            pairs.append((name, before.model_copy(update={"rendered": before.rendered or decoded.get(name)}), after))
    differing = [(name, before, after) for name, before, after in pairs if not template.is_same(before, after)]
    if not differing:
        return [], None
    if old.run_id[:10] != new.run_id[:10] and all(_may_be_a_date(before, after) for _, before, after in differing):
        return [], f"{plural(len(differing), 'prompt')} differ in a few tokens, which may be the template's date"
    name, before, after = min(differing, key=lambda each: len(each[2].tokens))
    summary = f"the chat template or tokenizer renders {len(differing)} of {len(pairs)} unchanged prompts differently"
    lines = f"prompt {name}", *template.difference("approved", before, "now", after)
    return [Violation("changed_template", summary, lines, count=len(differing), of=len(pairs))], None


def _is_comparable(name: str, before: RenderedPrompt, after: RenderedPrompt, old: CaseInRun, new: CaseInRun) -> bool:
    """Not if the prompt file has changed, or the prompt may have lost its middle to fit a context."""
    workload = name.partition("/")[0]
    digests = {found.digest for side in (old, new) if (found := side.server.prompt_sets.get(workload))}
    room = [
        side.server.settings.context - side.matrix.sizes.of(OUTPUT_TOKENS) - _CONTEXT_MARGIN
        for side in (old, new)
        if side.server.settings
    ]
    return len(digests) < 2 and all(len(each.tokens) != fit for each, fit in zip((before, after), room, strict=False))


def _may_be_a_date(before: RenderedPrompt, after: RenderedPrompt) -> bool:
    if before.rendered is not None and after.rendered is not None:
        return False
    start = shared_prefix(before.tokens, after.tokens)
    end = shared_prefix(before.tokens[start:][::-1], after.tokens[start:][::-1])
    return all(0 < len(each.tokens) - start - end <= _DATE_TOKENS for each in (before, after))


def changed_outputs(old: CaseInRun, new: CaseInRun) -> tuple[list[str], int]:
    """The prompts whose greedy output differs, and how many were compared. In a batch it differs by itself."""
    written = []
    for side in old, new:
        outputs = _speculative_outputs(side)
        alone = (phase for phase in (outputs.phases if outputs else ()) if phase.concurrency == 1)
        written.append({r.prompt_id: r for phase in alone for r in phase.replies if not r.error})
    then, now = written
    pairs = [(then[name], now[name]) for name in then if name in now]
    # Only as far as both go: a limit may differ, and a lost tail is for the other checks to report.
    differing = [a.prompt_id for a, b in pairs if any(x != y for x, y in zip(a.tokens, b.tokens, strict=False))]
    return differing, len(pairs)
