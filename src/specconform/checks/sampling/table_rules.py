"""Judges each row of the table of settings against the baseline. What the baseline cannot do either is left out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from specconform._evidence.batches import BatchReply, RequestBatch
from specconform._evidence.verdict import Finding
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.noise import Noise
from specconform.checks._shared.violations import Violation, failed_requests, violation
from specconform.checks.sampling import alike, randomness
from specconform.checks.sampling.escapes import is_noise
from specconform.checks.sampling.evidence import Rescored, Sampled
from specconform.checks.sampling.randomness import own_answers
from specconform.checks.sampling.table import DEFAULTS, ONE_SEED, OTHER_SEED, ROWS, Row

_SAID = 120


@dataclass
class Judged:
    violations: list[Violation] = field(default_factory=list)
    warnings: dict[str, Finding] = field(default_factory=dict)  # by code
    held: list[str] = field(default_factory=list)  # the titles of the rows that were judged
    reasons: dict[str, list[str]] = field(default_factory=dict)  # why a row was not -> titles
    repeating: list[Row] = field(default_factory=list)  # the rows that gave one text in place of two

    @property
    def left_out(self) -> list[str]:
        return [f"{', '.join(titles)} ({reason})" for reason, titles in self.reasons.items()]


def of_row(row: Row, batches: Iterable[RequestBatch]) -> list[RequestBatch]:
    return [batch for batch in batches if batch.kind == row.kind]


def by_way(batches: Iterable[RequestBatch]) -> dict[str, list[RequestBatch]]:
    ways: dict[str, list[RequestBatch]] = {}
    for batch in batches:
        ways.setdefault("alone" if batch.traffic.concurrency == 1 else "in a batch", []).append(batch)
    return ways


def replies_of(batches: Iterable[RequestBatch]) -> alike.Replies:
    return {answer.asked: answer for batch in batches for answer in batch.finished}


def judge(sampled: Sampled, rescored: Rescored, noise: Noise | None) -> Judged:
    """A run that was stored before there was a table has no row at all."""
    judged = Judged()
    for row in ROWS if sampled.table else ():
        ours, theirs = of_row(row, sampled.table), of_row(row, rescored.table)
        if not ours:
            reason: str | None = sampled.unsent.get(row.kind, "not sent")
        elif rejection := next((batch.rejection for batch in theirs if batch.rejection), None):
            said = rejection.message.partition("HTTP ")[2] or rejection.message
            reason = f"the baseline does not serve it: {said[:_SAID]}"
        elif rejected := [batch for batch in ours if batch.rejection]:
            reason = _rejected(row, rejected[0], judged)
        elif row.is_paired:
            reason = _paired(row, ours, theirs, noise, judged)
        else:
            reason = _greedy(row, ours, replies_of(rescored.table), noise, judged)
        (judged.reasons.setdefault(reason, []) if reason else judged.held).append(row.title)
    # Under one fixed seed all pairs make the same draws, so one near-tie parts them all.
    if OTHER_SEED in judged.repeating:
        judged.violations = [each for each in judged.violations if each.code != ONE_SEED.code]
    judged.violations += _other_defaults(sampled, rescored, noise)
    return judged


def _rejected(row: Row, batch: RequestBatch, judged: Judged) -> str | None:
    assert batch.rejection
    if batch.rejection.kind == "error" and row is not DEFAULTS:
        code, summary = f"refused.{row.setting}", f"the server refuses {row.title}: {batch.rejection.message}"
        judged.warnings.setdefault(code, warning(code, summary))
        return "refused"
    # A request that leaves its settings unset is an ordinary one.
    failed = {"kind": row.title, "rejection": batch.rejection.model_copy(update={"kind": "request"})}
    judged.violations += failed_requests([batch.model_copy(update=failed)])
    return "its requests failed"


def _greedy(
    row: Row, batches: Sequence[RequestBatch], baseline: alike.Replies, noise: Noise | None, judged: Judged
) -> str | None:
    ways = {way: [a for a in own_answers(own) if a.asked in baseline] for way, own in by_way(batches).items()}
    answers = [answer for own in ways.values() for answer in own]
    found = [(way, a, *each) for way, own in ways.items() for a in own for each in alike.escapes(a, baseline)]
    escapes = {place: escape for *_, place, escape in sorted(found, key=lambda each: each[-1].nats)}
    if found and not is_noise(list(escapes.values()), sum(len(answer.tokens) for answer in answers), noise):
        _, answer, _, escape = max(found, key=lambda each: each[-1].nats)
        where = " and ".join(dict.fromkeys(way for way, *_ in found))
        summary = f"{row.title} does not act as it does without speculation, {where}: {escape.how}"
        lines = f"speculative: {list(answer.tokens)}", f"baseline: {list(baseline[answer.asked].tokens)}"
        count = len({(way, each.asked) for way, each, *_ in found})
        judged.violations.append(violation(row.code, row.kind, summary, answer, *lines, count=count, of=len(answers)))
        return None
    parted = (each for answer in answers for each in alike.partings(answer, baseline[answer.asked]))
    if any(all(asked not in baseline for _, asked in each.nudges()) for each in parted):
        return "replies differ, and the baseline did not serve the logit_bias that would show a near-tie"
    # With a setting left unset, it is enough that the arms agree.
    if answers and ("unset" in row.fields or any(_has_effect(row, answer, baseline) for answer in answers)):
        return None
    return "no effect on the baseline's replies"


def _has_effect(row: Row, answer: BatchReply, baseline: alike.Replies) -> bool:
    plain = baseline.get(row.without(answer.asked))
    return plain is not None and alike.choices_of(plain) != alike.choices_of(baseline[answer.asked])


def _paired(
    row: Row, ours: Sequence[RequestBatch], theirs: Sequence[RequestBatch], noise: Noise | None, judged: Judged
) -> str | None:
    tallies = {
        way: (randomness.tally(row, own), randomness.tally(row, by_way(theirs).get(way, ())))
        for way, own in by_way(ours).items()
    }
    got = "two texts" if row.expects == "one text" else "the same text twice"
    for way, (own, other) in tallies.items():
        if randomness.is_wrong(own, other, noise):
            summary = f"{row.title} gives {got} in {len(own.wrong)} of {own.pairs} pairs sent {way}, "
            summary += f"and in {len(other.wrong)} of {other.pairs} without speculation"
            # A sampler with one fixed seed repeats itself in every row.
            if not judged.repeating:
                counts = {"count": len(own.wrong), "of": own.pairs}
                judged.violations.append(violation(row.code, row.kind, summary, own.wrong[0], **counts))
            judged.repeating += [row] if row.expects == "two texts" else []
            return None
    if any(own.pairs and not own.is_suspect for own, _ in tallies.values()):
        return None
    if not any(own.pairs for own, _ in tallies.values()):
        return "the server gives one choice"
    return f"the baseline also gives {got}" if any(other.wrong for _, other in tallies.values()) else "too noisy"


def distinct_defaults(batches: Iterable[RequestBatch]) -> list[BatchReply]:
    """A server that repeats itself has drawn only one sample."""
    return list({answer.tokens: answer for answer in own_answers(of_row(DEFAULTS, batches)) if answer.tokens}.values())


def _other_defaults(sampled: Sampled, rescored: Rescored, noise: Noise | None) -> list[Violation]:
    """The defaults are not known, so the arms are compared as two samples."""
    views = {(each.prompt_id, each.tokens): each.positions for each in rescored.scored}

    def regrets(batches: Iterable[RequestBatch]) -> Mapping[BatchReply, float]:
        scored = ((answer, views.get((answer.asked.prompt_id, answer.tokens))) for answer in distinct_defaults(batches))
        return {answer: randomness.mean_regret(positions) for answer, positions in scored if positions}

    ours, theirs = regrets(sampled.table), regrets(rescored.table)
    if not randomness.is_shifted(list(ours.values()), list(theirs.values()), noise):
        return []
    summary = (
        f"requests that leave their settings unset are sampled differently: their tokens are {fmean(ours.values()):.2f}"
        f" nats behind the model's first choice on average, and {fmean(theirs.values()):.2f} without speculation"
    )
    example = max(ours, key=ours.__getitem__)
    return [violation("wrong_distribution.defaults", "defaults", summary, example, count=len(ours), of=len(ours))]
