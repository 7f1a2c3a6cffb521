"""What a request gets does not depend on the requests before it."""

from collections.abc import Iterator

from specconform._checks import identity
from specconform._checks import noise as noises
from specconform._checks.drafting import collapsed
from specconform._checks.flaws import Flaw, conclude
from specconform._checks.judgement import Judgement, cut_short, no_baseline
from specconform._checks.trials import blamed, flaw, qualified, slug
from specconform._evidence.probes import Scores
from specconform._evidence.run import Arms
from specconform._evidence.state import NEW, Replayed, Series
from specconform._evidence.traffic import total
from specconform._evidence.trials import Answer, Trial
from specconform._evidence.verdict import Figures
from specconform._matrix.matrix import Case

# The noise is measured on far fewer tokens than identity has.
_SLACK = 1.5


def judged(series: Series) -> Iterator[tuple[Trial, Answer]]:
    """The greedy requests of full length. The others are only there to leave something behind."""
    length = series.trials[0].answers[0].asked.max_tokens
    for trial in series.trials:
        yield from ((trial, a) for a in trial.finished if a.asked.max_tokens == length and not a.asked.sampling)


def is_independent(arms: Arms[Series, Replayed], case: Case) -> Judgement:
    ours, replayed = arms.speculative.whole, arms.baseline.whole
    if ours is None:
        return cut_short(arms.speculative)
    if replayed is None or replayed.scores is None:
        return no_baseline(arms.baseline)
    theirs, scores, cap = replayed.series[case.id], replayed.scores, case.checks.identity.max_tolerance
    if problem := identity.unfit_baseline(scores):
        return Judgement("inconclusive", problem)
    noise = noises.measure(scores)
    needed = noise.tolerance if noise.measured else cap
    tolerance = max(needed, min(_SLACK * needed, cap))
    answers = [answer for _, answer in judged(ours)]
    drafts = total(trial.drafts for trial, _ in judged(ours))
    tokens, cached, due = sum(len(answer.tokens) for answer in answers), _reused(ours), _reused(theirs)
    figures: Figures = {"requests": len(answers), "tokens": tokens, "cached_tokens": cached}
    figures |= {"baseline_cached_tokens": due, "tolerance": round(tolerance, 4) if scores.outputs else None}
    wrong = blamed(_wrong(ours, scores, tolerance, case.k), _wrong(theirs, scores, tolerance, case.k))
    if sum(each.kind == slug(NEW) for each in wrong) == sum(trial.kind == NEW for trial in ours.trials):
        summary = "every new prompt gets a wrong reply, whatever came before it; that is for identity to report"
        return Judgement("inconclusive", summary, figures)
    flaws = [*wrong, *_drafting_depends(ours), *_reuse_lost(ours, theirs)]
    passed = f"{len(answers)} replies do not depend on what came before them; "
    if cached is None or not due:
        passed += "reuse was not tested, since the baseline shows no hits in its prefix cache"
    else:
        passed += f"the prefix cache served {cached:,} tokens, and {due:,} without speculation"
    doubt = (
        f"the baseline is too noisy to judge by: it needs a tolerance of {needed:.3g} nats" if needed > cap else None
    )
    return qualified(conclude(flaws, drafts, passed, figures, ()), identity.smallest_wrong(tolerance, tokens), doubt)


def _wrong(series: Series, scores: Scores, tolerance: float, k: int) -> Iterator[Flaw]:
    for trial, answer in judged(series):
        name, tokens = answer.asked.prompt_id, answer.tokens
        right = scores.reference[name].tokens
        # A last run that is cut at the limit is a matter of stopping.
        at_limit = answer.finish == "length" and len(tokens) >= answer.asked.max_tokens - k
        if lines := identity.wrong_token(scores, trial.traffic.replies[trial.answers.index(answer)], tolerance):
            yield flaw(trial.kind, f"{trial.kind} gets a wrong token", answer, *lines)
        elif len(tokens) < len(right) and tokens == right[: len(tokens)] and not at_limit:
            yield flaw(trial.kind, f"{trial.kind} ends after {len(tokens)} tokens of {len(right)}", answer)


def _drafting_depends(series: Series) -> Iterator[Flaw]:
    """More drafts accepted than at first are harmless: some drafters remember."""
    first: dict[object, int] = {}
    for trial, answer in judged(series):
        if trial.drafts is None or len(trial.answers) > 1:
            continue
        # A later request is no measure: it may be counted together with a stream that was cancelled before it.
        reply, accepted = (answer.asked.prompt, answer.tokens), trial.drafts.accepted
        if trial.kind == NEW:
            first[reply] = accepted
        elif collapsed(before := first.get(reply, 0), accepted):
            yield flaw(
                "drafting", f"{trial.kind} has {accepted} drafts accepted, where the same reply had {before}", answer
            )


def _reused(series: Series) -> int | None:
    counts = [answer.cached for _, answer in judged(series) if answer.cached is not None]
    return sum(counts) if counts else None


def _reuse_lost(ours: Series, theirs: Series) -> Iterator[Flaw]:
    """Judged where a request builds on the one just before it, which leaves nothing to the cache's choices."""
    for before, trial, other in zip(ours.trials, ours.trials[1:], theirs.trials[1:], strict=False):
        last, answer, cached = before.answers[0], trial.answers[0], other.answers[0].cached
        if answer.cached is None or cached is None or last.finish is None or len(trial.answers) > 1:
            continue
        held = identity.shared_prefix(last.asked.prompt + last.tokens[:-1], answer.asked.prompt)
        due = min(cached, held - held % ours.cache_block)
        # A drafter that reads hidden states has the last block computed again.
        if 2 * due >= len(answer.asked.prompt) and collapsed(due - ours.cache_block, answer.cached):
            summary = (
                f"cache reuse is lost: {trial.kind} gets {answer.cached:,} of its {len(answer.asked.prompt):,} tokens "
                f"from the prefix cache, and {cached:,} without speculation"
            )
            yield flaw("reuse", summary, answer)
