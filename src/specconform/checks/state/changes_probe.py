"""Resets the cache, restores a slot, sleeps and wakes, and after each repeats two earlier requests."""

import contextlib
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from specconform._base.errors import SetupError
from specconform._client.control import ControlError
from specconform._evidence.batches import RequestBatch
from specconform._evidence.run import ChangeKind, Fault
from specconform._probing.faults import Interrupted
from specconform._probing.session import Session
from specconform.checks._shared.batches import BatchSender, request_of
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks.state.changes_judge import LEAKING_CYCLES, has_collapsed, rises
from specconform.checks.state.evidence import AFTER_CHANGE, Changed
from specconform.engines.internals import StateChange

_SLEEPS = ("sleep", "deep_sleep")


def change(
    session: Session, before: Sequence[RequestBatch], kinds: Collection[ChangeKind] | None = None
) -> Iterator[Changed]:
    """`before` are requests that were sent alone, the last of them a word cycle."""
    for each in (each for each in session.state_changes if kinds is None or each.kind in kinds):
        if session.spoiled or not session.health.usable:
            yield Changed(kind=each.kind, left_out="the route before it harmed the server")
        else:
            yield Changed(kind=each.kind, left_out=each.left_out) if each.left_out else _cycle(session, each, before)


def _cycle(session: Session, change: StateChange, before: Sequence[RequestBatch]) -> Changed:
    """Twice, and on for as long as memory rises: the first time may allocate something for good."""
    sender, requests = BatchSender(session), [request_of(batch.answers[0].asked) for batch in before]
    session.send(requests, counted=False)
    readings, fault = [_memory(session)], None
    try:
        while len(readings) < 3 or 0 < max(map(rises, zip(*readings, strict=True))) < LEAKING_CYCLES:
            change.apply(session.client.control, session.endpoint.request_seconds)
            session.counters.forget()
            requests.reverse()  # a server with one slot holds only the latest
            for request in requests:
                sender.send(AFTER_CHANGE[change.kind], [request])
            readings.append(_memory(session))
            if len(readings) > 2 * LEAKING_CYCLES:
                break
        session.spoiled = _is_harmed(session, before[-1], sender.done)
    except ControlError as error:
        fault = session.health.explain(error)
    except Interrupted as interrupted:
        fault = interrupted.fault
    if fault:
        _raise_if_ours(session, fault)
        session.spoiled = change.kind in _SLEEPS  # it may be asleep still
    memory, host_memory = zip(*readings, strict=True)
    return Changed(kind=change.kind, batches=sender.done, memory=memory, host_memory=host_memory, fault=fault)


def _raise_if_ours(session: Session, fault: Fault) -> None:
    """An error that is no refusal by a living server is the run's own."""
    if fault.kind == "error" and (fault.traceback or not session.health.usable):
        raise Interrupted(fault)


def _memory(session: Session) -> tuple[int, int]:
    with contextlib.suppress(SetupError):
        return session.watch.since(time.perf_counter())[-1].used, session.health.instance.host_memory()
    return 0, 0


def _is_harmed(session: Session, before: RequestBatch, after: Sequence[RequestBatch]) -> bool:
    """Whether the harm outlasts the cache. Later checks would then fail for the same cause."""

    def is_worse(batch: RequestBatch) -> bool:
        garbled = not shared_prefix(batch.answers[0].tokens, before.answers[0].tokens)
        return garbled or has_collapsed(before, batch)

    asked = before.answers[0].asked
    if not any(is_worse(batch) for batch in after if batch.answers[0].asked == asked):
        return False
    return is_worse(BatchSender(session).send(before.kind, [replace(request_of(asked), recompute=True)]))
