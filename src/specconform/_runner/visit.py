"""Runs a list of probes on one server, booting it again only if one of them kills it."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

from specconform._base import clock
from specconform._base.errors import SpecconformError
from specconform._client.control import ControlError
from specconform._engines.recipe import Recipe
from specconform._evidence.run import Fault, Recording
from specconform._evidence.traffic import Stored
from specconform._probes import faults
from specconform._probes.session import Interrupted, Session
from specconform._runner.boot import Booter
from specconform._runner.prefetch import Prefetch


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[Session, Any], Iterator[Stored]]
    given: object  # what `run` gets beside the session
    cold: bool = False
    covers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pause:
    """Hands the running server to the user's own tests, for as long as they want it."""

    wanted: Callable[[], bool]


Live = Generator[Session | Fault, None, None]


def visit(booter: Booter, server_id: str, recipe: Recipe, steps: list[Step | Pause], prefetch: Prefetch) -> Live:
    """Yields only during a Pause: the session, or why there is none."""
    pending, patient = list(steps), True
    while pending:
        first = pending[0]
        if isinstance(first, Pause) and not first.wanted():
            pending.pop(0)
            continue
        try:
            with contextlib.ExitStack() as up:
                with prefetch.running():
                    session = up.enter_context(
                        booter.boot(server_id, recipe, cold=isinstance(first, Step) and first.cold)
                    )
                session.deadlines.patient = patient
                yield from _work_through(booter, server_id, session, pending)
                # A server that has hung on its very first request is not waited for so long again.
                patient &= session.deadlines.speed_known or not session.stalled
            continue
        except Interrupted as failed:
            fault = failed.fault
        except SpecconformError as error:
            fault = Fault(kind="error", message=str(error))
        # A second boot would only fail the same way.
        booter.ticker(f"{server_id}: {fault.message}")
        for step in pending:
            if isinstance(step, Step):
                booter.folder.write_recording(server_id, step.name, Recording(fault=fault))
            while isinstance(step, Pause) and step.wanted():
                yield fault
        return


def _work_through(booter: Booter, server_id: str, session: Session, pending: list[Step | Pause]) -> Live:
    """Takes at least one step, so that a server that dies at once is not booted for ever."""
    while pending:
        if isinstance(step := pending[0], Step):
            _record(booter, server_id, session, step)
            pending.pop(0)
        elif step.wanted():
            yield session
        else:
            pending.pop(0)
        if not session.usable:
            return


def _record(booter: Booter, server_id: str, session: Session, step: Step) -> None:
    booter.ticker(f"{server_id}: {step.name}")
    start, began = time.perf_counter(), clock.now()
    evidence, fault = None, None
    session.last_counters = None  # a user's own test may have run in between
    session.interference.clear()

    def recording_of(evidence: Stored | None) -> Recording[Any]:
        strangers = session.watch.strangers_since(start)
        return Recording[Any](evidence=evidence, strangers=strangers, interference=session.interference)

    try:
        for evidence in step.run(session, step.given):
            booter.folder.write_recording(server_id, step.name, recording_of(evidence))
    except Interrupted as interrupted:
        fault = interrupted.fault
    except ControlError as error:
        fault = session.explain(error)
    except SpecconformError as error:
        fault = Fault(kind="error", message=str(error))
    except OSError:
        raise  # such as a full disk, which ends the run
    except Exception as error:  # the other probes and cases still get their turn
        fault = faults.unexpected(error, "an answer was not in the engine's format, or the probe has a bug")
    if fault:
        booter.ticker(f"{server_id}: {fault.message}")
    ending = {"fault": fault, "finished": fault is None, "covers": step.covers}
    booter.folder.write_recording(server_id, step.name, recording_of(evidence).model_copy(update=ending))
    spent, check = booter.folder.server(server_id).seconds, step.name.partition(".")[0]
    booter.folder.update_server(server_id, seconds=spent | {check: round(spent.get(check, 0) + clock.now() - began, 2)})
