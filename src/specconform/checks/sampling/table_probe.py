"""Sends each row of the table of settings, alone and in a batch. The baseline then does what its rule needs."""

import itertools
from collections.abc import Iterator, Sequence

from specconform._evidence.batches import RequestBatch, StoredRequest
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared.batches import BatchSender, request_of
from specconform.checks.sampling import alike, randomness, settings, table
from specconform.checks.sampling.evidence import NUDGED, WITHOUT, Sampled
from specconform.checks.sampling.randomness import own_answers, tally
from specconform.checks.sampling.table import DEFAULTS, ROWS, Material, Row
from specconform.checks.sampling.table_rules import by_way, of_row, replies_of
from specconform.engines.client import CompletionRequest

_SEEDS_PER_ROUND = 2**10
_CONTROLS = 2  # requests of a row that the baseline also gets without the setting
_CLEARED = 4  # pairs, after which a baseline that is mostly wrong has excused the speculative server


def material_of(session: Session, job: Job, cycles: Sequence[CompletionRequest], greedy: tuple[int, ...]) -> Material:
    client = session.client
    stored = [StoredRequest(prompt_id=each.prompt_id, prompt=each.prompt, max_tokens=0) for each in cycles]
    start = tuple(client.encode_text(table.THINKING_START))
    thought = stored[0].prompt[1:]  # less any BOS token
    return Material(
        k=job.case.k,
        cycles=stored,
        greedy=greedy,
        words=[client.decode([token]) for token in greedy[: job.case.k + 2]],
        thought=StoredRequest(prompt_id=f"{cycles[0].prompt_id}/thought", prompt=start + thought, max_tokens=0),
        thought_tokens=len(thought),
        numbered_list=tuple(client.encode_text(table.NUMBERED_LIST)),
        penalties=job.sizes.of(settings.PENALTY_SETTINGS),
        pairs=job.sizes.of(settings.PAIRS),
    )


def send(batches: BatchSender, row: Row, material: Material, concurrency: int) -> str | None:
    """Returns why the row cannot be sent, if so."""
    session, requests = batches.session, list(row.requests(material))
    if not requests:
        return "the model ends its reply at once"
    bodies = (session.client.request(request_of(each)).body for each in (requests[0], row.without(requests[0])))
    if row.fields and next(bodies) == next(bodies):
        return "the engine has no such setting"
    if "choices" in row.fields and session.settings.max_sequences == 1:
        return "the server runs one sequence at a time"
    for company, width in ((), 1), ((table.neighbour(material),), concurrency + 1):
        start = len(batches.done)
        for number in itertools.count():
            if _send(batches, row.kind, [*company, *_reseeded(requests, number)], width).rejection:
                return None
            # Chance and noise spoil some pairs, so only a suspect needs many.
            found = tally(row, batches.done[start:])
            if not (row.is_paired and found.is_suspect and found.pairs < randomness.PAIRS):
                break
    return None


def repeat(session: Session, earlier: Sequence[tuple[Job, Sampled]]) -> tuple[RequestBatch, ...]:
    batches = BatchSender(session, tolerant=True)
    concurrency = max(job.sizes.of(settings.CONCURRENCY) for job, _ in earlier)
    for row in ROWS:
        sent = [batch for _, sampled in earlier for batch in of_row(row, sampled.table)]
        if sent and not row.is_paired:
            _repeat_greedy(batches, row, sent, concurrency)
            continue
        for way, own in by_way(sent).items():
            by_case = (by_way(of_row(row, sampled.table)).get(way, ()) for _, sampled in earlier)
            _repeat_pairs(batches, row, own, any(tally(row, each).is_suspect for each in by_case))
    return batches.done


def _repeat_greedy(batches: BatchSender, row: Row, sent: Sequence[RequestBatch], concurrency: int) -> None:
    requests = list(dict.fromkeys(a.asked for b in sent for a in b.answers if a.asked.prompt_id != table.NEIGHBOUR))
    if (batch := _send(batches, row.kind, requests, concurrency)).rejection:
        return
    controls = (row.without(answer.asked) for each in sent for answer in own_answers([each])[-_CONTROLS:])
    if "unset" not in row.fields and (plain := list(dict.fromkeys(controls))):
        _send(batches, WITHOUT, plain, concurrency)
    baseline = replies_of([batch])
    parted = (each for answer in own_answers(sent) for each in alike.partings(answer, baseline[answer.asked]))
    if nudged := list(dict.fromkeys(asked for each in parted for _, asked in each.nudges())):
        _send(batches, NUDGED, nudged, concurrency)


def _repeat_pairs(batches: BatchSender, row: Row, sent: Sequence[RequestBatch], suspect: bool) -> None:
    """Only the defaults are always compared, on twice the samples."""
    rejected = any(batch.rejection for batch in sent)
    fewest, start = 2 if row is DEFAULTS else int(rejected), len(batches.done)
    requests = [answer.asked for answer in sent[0].answers]
    for number in itertools.count():
        found = tally(row, batches.done[start:])
        cleared = found.is_suspect and found.pairs >= _CLEARED
        enough = cleared or found.pairs >= randomness.BASELINE_PAIRS or (number and not found.pairs)
        if number >= fewest and (enough or not suspect):
            return
        if _send(batches, row.kind, list(_reseeded(requests, number)), sent[0].traffic.concurrency).rejection:
            return


def _reseeded(requests: Sequence[StoredRequest], number: int) -> Iterator[StoredRequest]:
    """For another round. Seeds that were equal stay so."""
    for each in requests:
        yield table.resampled(each, seed=each.sampling.seed + number * _SEEDS_PER_ROUND) if each.sampling else each


def _send(batches: BatchSender, kind: str, requests: Sequence[StoredRequest], concurrency: int) -> RequestBatch:
    return batches.send(kind, [request_of(each) for each in requests], concurrency)
