"""A server that boots when it is first needed, and again only if it has died."""

import contextlib
import time
from collections.abc import Callable, Iterable
from typing import Any

from specconform._base import clock
from specconform._base.errors import SpecconformError
from specconform._client.control import ControlError
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Fault, Recording
from specconform._evidence.served import SERVED, ServedReplies
from specconform._evidence.traffic import Stored
from specconform._probing import faults
from specconform._probing.faults import Interrupted
from specconform._probing.job import Step
from specconform._probing.reply_sample import ReplySample
from specconform._probing.session import Session
from specconform._probing.tally import Tally
from specconform._runner import prompt_texts
from specconform._runner.boot import Booter
from specconform.engines.engine import Engine
from specconform.launchers.launcher import Instance
from specconform.launchers.prefetch import Prefetch


class ManagedServer:
    def __init__(
        self,
        booter: Booter,
        server_id: str,
        adapter: Engine,
        prefetch: Prefetch,
        before_step: Callable[[Step, Session], None],
    ) -> None:
        self._before_step = before_step
        self._booter, self._id, self._adapter, self._prefetch = booter, server_id, adapter, prefetch
        self._running = contextlib.ExitStack()
        self._session: Session | None = None
        self._boot_fault: Fault | None = None  # a second boot would only fail the same way
        self._patient = True

    def session(self, *, cold: bool = False) -> Session | Fault:
        if self._session and self._session.health.usable and not self._session.spoiled:
            return self._session
        self.stop()
        if self._boot_fault:
            return self._boot_fault
        try:
            with self._prefetch.running():
                self._session = self._running.enter_context(self._booter.boot(self._id, self._adapter, cold=cold))
        except (Interrupted, SpecconformError) as error:
            fault = error.fault if isinstance(error, Interrupted) else Fault(kind="error", message=str(error))
            self._boot_fault = fault
            if self._booter.launcher._schedules and (hardware := self._booter.launcher.hardware()):
                self._booter.folder.update_server(self._id, hardware=hardware)
            self._booter.progress(f"{self._id}: {error}")
            return self._boot_fault
        self._session.deadlines.patient = self._patient
        self._note(self._session.health.instance)
        return self._session

    def _note(self, instance: Instance) -> None:
        record = self._booter.folder.server(self._id)
        if instance._notes or instance._forwarded:
            notes, forwarded = (*record.notes, *instance._notes), record.forwarded or instance._forwarded
            self._booter.folder.update_server(self._id, notes=notes, forwarded=forwarded)

    def run_steps(self, steps: Iterable[Step]) -> None:
        speculative = bool(self._adapter.deployment.speculation)
        for step in steps:
            if isinstance(session := self.session(cold=step.cold), Fault):
                self._booter.folder.write_recording(self._id, step.name, Recording(fault=session))
            else:
                self._before_step(step, session)
                _record(self._booter, self._id, session, step, speculative=speculative)
        if self._session and not speculative:
            prompt_texts.decode_after_crashes(self._session, self._booter.folder, self._id)

    def stop(self) -> None:
        if session := self._session:
            # A server that has hung on its very first request is not waited for so long again.
            self._patient &= session.deadlines.speed_known or not session.health.stalled
        self._session = None
        self._running.close()


def _record(booter: Booter, server_id: str, session: Session, step: Step, *, speculative: bool) -> None:
    booter.progress(f"{server_id}: {step.name}")
    start, began = time.perf_counter(), clock.now()
    evidence, fault = None, None
    session.counters.forget()  # a user's own test may have run in between
    session.interference.clear()
    session.tally = Tally()
    session.sample = ReplySample(step.name, booter.matrix.file.seed) if step.sampled else None

    def recording_of(evidence: Stored | None) -> Recording[Any]:
        foreign_pids = session.watch.foreign_gpu_pids_since(start)
        return Recording[Any](evidence=evidence, foreign_pids=foreign_pids, interference=session.interference)

    try:
        for evidence in step.run(session):
            booter.folder.write_recording(server_id, step.name, recording_of(evidence))
    except Interrupted as interrupted:
        fault = interrupted.fault
    except ControlError as error:
        fault = session.health.explain(error)
    except SpecconformError as error:
        fault = Fault(kind="error", message=str(error))
    except OSError:
        raise  # such as a full disk, which ends the run
    except Exception as error:  # the other probes and cases still get their turn
        fault = faults.unexpected(error, "an answer was not in the engine's format, or the probe has a bug")
    if fault:
        booter.progress(f"{server_id}: {fault.message}")
    if sample := session.sample:
        keep_sample(booter.folder, server_id, sample)
    tally, session.sample = session.tally, None
    may_ask = speculative and session.health.usable
    exercised = tally.with_thinking(session.client, lambda: session.thinking) if may_ask else tally.so_far
    ending = {"fault": fault, "finished": fault is None, "covers": step.covers, "exercised": exercised}
    recording = recording_of(evidence).model_copy(update=ending)
    booter.folder.write_recording(server_id, step.name, recording)
    if speculative and (texts := prompt_texts.decode(session, recording)):
        booter.folder.write_recording(server_id, step.name, recording.model_copy(update={"prompt_texts": texts}))
    spent, check = booter.folder.server(server_id).seconds, step.name.partition(".")[0]
    booter.folder.update_server(server_id, seconds=spent | {check: round(spent.get(check, 0) + clock.now() - began, 2)})


def keep_sample(folder: RunFolder, server_id: str, sample: ReplySample) -> None:
    stored = folder.recording(server_id, SERVED, ServedReplies)
    earlier = stored.evidence.by_check if stored and stored.evidence else {}
    kept = ServedReplies(by_check=earlier | {sample.check: sample.replies})
    folder.write_recording(server_id, SERVED, Recording[Any](evidence=kept, finished=True))
