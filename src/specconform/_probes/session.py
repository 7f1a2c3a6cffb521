"""A running server, as probes use it: requests go in, and evidence or a fault comes out."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from specconform._base import clock
from specconform._base.progress import Ticker
from specconform._checks.serving import gap_counts
from specconform._client import load
from specconform._client.control import ControlError
from specconform._client.curl import curl
from specconform._client.hang import Limits
from specconform._client.lane import undisturbed
from specconform._engines.wire import Completion, Counters, Generation, Wire
from specconform._evidence.run import CpuUse, Fault, FaultKind, Interference, Settings
from specconform._evidence.traffic import Drafts, Traffic, total
from specconform._launch import compilers
from specconform._launch.cpu import CpuMeter
from specconform._launch.memory import Watch
from specconform._launch.server import Log, Server
from specconform._matrix.schema import Timeouts
from specconform._probes import faults
from specconform._probes.deadlines import Deadlines, Work
from specconform._probes.faults import Interrupted as Interrupted
from specconform._probes.replies import read

# A connection breaks a moment before the exit status of the process behind it can be read.
_DEATH_SECONDS = 3
# The errors of reading a message that lacks a field, or has one of the wrong type.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class Sent:
    traffic: Traffic
    completions: list[Completion]  # of the requests that succeeded, less those on which we hung up
    fault: Fault | None
    cached: int | None  # prompt tokens that the prefix cache served, by the server's own counter
    interference: Interference

    @property
    def with_tokens(self) -> Traffic:
        """For streams that all succeeded, whose tokens are otherwise not kept."""
        pairs = zip(self.traffic.replies, self.completions, strict=True)
        replies = tuple(reply.model_copy(update={"tokens": completion.tokens}) for reply, completion in pairs)
        return self.traffic.model_copy(update={"replies": replies})


@dataclass(frozen=True)
class _Failure:
    generation: Generation
    error: str
    kind: FaultKind


@dataclass(frozen=True)
class Encoded:
    """Token ids that a server has given."""

    prompts: dict[str, list[int]] = field(default_factory=dict)  # by id
    filler: dict[str, list[int]] = field(default_factory=dict)  # by workload: text to make its prompts longer with

    def clear(self) -> None:
        self.prompts.clear()
        self.filler.clear()


@dataclass
class Session:
    server: Server
    wire: Wire
    endpoint: load.Endpoint
    log: Log
    watch: Watch
    ticker: Ticker
    launched: float
    chat: bool
    settings: Settings | None = None
    deadlines: Deadlines = field(default_factory=lambda: Deadlines(Timeouts()))
    stalled: bool = False
    serving_seconds: float = 0
    served: int = 0  # requests so far
    shared: dict[str, tuple[Traffic, Interference]] = field(default_factory=dict)  # by prompt: sent for two checks
    interference: dict[str, Interference] = field(default_factory=dict)  # by load, in the current probe
    encoded: Encoded = field(default_factory=Encoded)
    last_counters: Counters | None = None  # None once anything may have been sent since they were read

    @property
    def usable(self) -> bool:
        return not self.stalled and not self.watch.tripped and self.server.ended() is None

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Counts the time inside as time in which the server had work."""
        start = clock.now()
        try:
            yield
        finally:
            self.serving_seconds += clock.now() - start

    def counters(self) -> Counters:
        """The reading after one load serves as that before the next: the GPU is idle while they are read."""
        self.last_counters = self.last_counters or self.wire.counters()
        return self.last_counters

    def drafts_since(self, before: Counters) -> Drafts | None:
        """For traffic that was not `counted`, or went past this session."""
        self.last_counters = None
        drafts = after - before.drafts if before.drafts and (after := self.counters().drafts) else None
        if fault := self._restart_in(drafts):
            raise Interrupted(fault)
        return drafts

    def _restart_in(self, drafts: Drafts | None) -> Fault | None:
        if drafts and min(drafts.steps, drafts.proposed, drafts.accepted) < 0:
            return self.fault("crash", "the server's counters went backwards: a part of it restarted")
        return None

    def send(
        self,
        generations: Sequence[Generation],
        concurrency: int = 1,
        *,
        seconds: float | None = None,
        counted: bool = True,
        timed_as: str | None = None,
    ) -> Sent:
        """Raises Interrupted unless every request succeeds."""
        sent = self.attempt(generations, concurrency, seconds=seconds, counted=counted, timed_as=timed_as)
        if sent.fault:
            raise Interrupted(sent.fault)
        return sent

    def attempt(
        self,
        generations: Sequence[Generation],
        concurrency: int,
        *,
        seconds: float | None = None,
        counted: bool = True,
        timed_as: str | None = None,
    ) -> Sent:
        """No request starts after `seconds`. Unless it is `counted`, the server's counters are not read.

        Where clocks will be judged, `timed_as` names the load under which other work on the machine is noted.
        """
        before = self.counters() if counted else Counters()
        self.last_counters = None
        done, interference = self._observed_load(generations, concurrency, seconds, timed=timed_as is not None)
        if timed_as is not None:
            self.note_interference(timed_as, interference)
        suspended = interference.suspended
        replies, completions, failures = [], [], []
        with undisturbed():  # parsing makes no cycles, and collecting would only slow it
            for generation, exchange in zip(generations, done.exchanges, strict=False):
                reply, completion, status = read(self.wire, generation, exchange, self.launched)
                replies.append(reply)
                completions += [completion] if completion else []
                failures += [_Failure(generation, reply.error, faults.blame(status))] if reply.error else []
        fault = self._fault_of(done, failures)
        if suspended and fault and fault.kind in ("request", "error"):
            raise faults.lost_while_suspended(suspended, fault.message)
        after = Counters()
        try:
            after = self.counters() if counted and self.usable else after
        except ControlError as error:
            fault = fault or self.explain(error)
        drafts = (
            after.drafts - before.drafts if before.drafts and after.drafts else total(c.drafts for c in completions)
        )
        fault = fault or self._restart_in(drafts)
        traffic = Traffic(
            concurrency=concurrency,
            replies=tuple(replies),
            drafts=drafts,
            preemptions=_rise(before.preemptions, after.preemptions),
            gaps=gap_counts([[stamp for stamp, _ in completion.arrivals] for completion in completions]),
            client_lag=round(done.lag, 6),
            suspended=suspended,
        )
        cached = _rise(before.cached, after.cached)
        if not suspended and not fault:
            self.deadlines.note_load(traffic, self.wire.k, _cached_in(completions) if cached is None else cached)
        self.served += len(replies)
        self.serving_seconds += max(0, traffic.seconds - suspended)
        return Sent(traffic, completions, fault, cached, interference)

    def note_interference(self, load_name: str, more: Interference) -> None:
        self.interference[load_name] = self.interference.get(load_name, Interference()) + more

    @cached_property
    def _cpu(self) -> CpuMeter:
        return CpuMeter(self.server)

    def _observed_load(
        self, generations: Sequence[Generation], concurrency: int, seconds: float | None, *, timed: bool
    ) -> tuple[load.Load, Interference]:
        start, suspended = time.perf_counter(), clock.suspended()
        with self._cpu.measuring() if timed else contextlib.nullcontext(CpuUse) as cpu_use:
            done = self._load(generations, concurrency, seconds)
            cpu = cpu_use()
        return done, Interference(
            suspended=round(clock.suspended() - suspended, 3),
            foreign_gpu_pids=self.watch.strangers_since(start),
            gpu_error=(timed and self.watch.blind_since(start)) or "",
            cpu=cpu,
        )

    def _load(self, generations: Sequence[Generation], concurrency: int, seconds: float | None) -> load.Load:
        def keep_going(finished: int) -> bool:
            if len(requests) > 1:
                self.ticker.detail = f"{finished} of {len(requests)} requests done"
            return self.usable

        def limits(exchanges: Sequence[load.Exchange]) -> Limits:
            pairs = list(zip(generations, exchanges, strict=False))
            if not self.deadlines.speed_known:  # the replies of this very load may be the first
                replies = tuple(read(self.wire, *pair, self.launched).reply for pair in pairs if pair[1].ended)
                self.deadlines.note_load(Traffic(concurrency=concurrency, replies=replies), self.wire.k, None)
            return scaled([Work(len(each.prompt), each.max_tokens) for each, exchange in pairs if not exchange.ended])

        requests = [
            replace(self.wire.request(each), hang_up_after=each.hang_up_after, max_tokens=each.max_tokens)
            for each in generations
        ]
        scaled = self.limits_for_one_load()
        return load.send(self.endpoint, requests, concurrency, keep_going, seconds=seconds, limits=limits)

    def limits_for_one_load(self) -> Callable[[Sequence[Work]], Limits]:
        """It remembers a compiler that it has seen: the reply comes some time after that has ended."""
        compiled = False

        def limits(in_flight: Sequence[Work]) -> Limits:
            nonlocal compiled
            compiled = compiled or compilers.any_among(self.server.pids())
            return self.deadlines.limits(in_flight, compiling=compiled)

        return limits

    def _fault_of(self, done: load.Load, failures: list[_Failure]) -> Fault | None:
        # A refusal must not hide a request that the server took and then failed.
        worst = min(failures, key=lambda failure: failure.kind == "error", default=None)
        if done.stall and self.usable:
            fault: Fault | None = self.hung(done.stall)
        else:
            fault = self.death(wait=bool(worst and worst.kind == "request"))
        if worst is None:
            return fault
        message = (
            f"{len(failures)} of {len(done.exchanges)} requests failed; {worst.generation.prompt_id}: {worst.error}"
        )
        counts = {"failed": len(failures), "sent": len(done.exchanges)}
        fault = fault or self.fault(worst.kind, message).model_copy(update=counts)
        return fault.model_copy(update={"request": curl(self.wire.request(worst.generation))})

    def hung(self, what: str) -> Fault:
        self.stalled = True
        health = self.wire.control.status(self.wire.health_path)
        said = f"answers {health}" if health else "does not answer either"
        return self.fault("stall", f"the server hung: {what}, and {self.wire.health_path} {said}")

    def explain(self, error: ControlError) -> Fault:
        if death := self.death(wait=True):
            return death
        if error.status is None:
            self.stalled = True
            return self.fault("stall", f"the server stopped answering: {error}")
        return self.fault(faults.blame(error.status), str(error))

    def death(self, *, wait: bool = False) -> Fault | None:
        deadline = clock.now() + (_DEATH_SECONDS if wait or self.watch.tripped else 0)
        while (ended := self.server.ended()) is None and clock.now() < deadline:
            time.sleep(0.05)
        if self.watch.tripped:
            return self.fault("watchdog", f"the watchdog killed the server: {self.watch.tripped}")
        return self.fault("crash", f"the server {ended}") if ended else None

    def fault(self, kind: FaultKind, message: str) -> Fault:
        return Fault(kind=kind, message=message, log_tail=self.log.tail())


def _cached_in(completions: Sequence[Completion]) -> int | None:
    counts = [completion.cached for completion in completions]
    return None if None in counts else sum(filter(None, counts))


def _rise(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else after - before
