"""A running server, as probes use it: requests go in, and evidence or a fault comes out."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from specconform._base import clock
from specconform._base.progress import ProgressLog
from specconform._client import load
from specconform._client.control import ControlError
from specconform._client.curl import curl
from specconform._client.exchange import Endpoint, Exchange, HttpRequest
from specconform._client.hang import Limits
from specconform._client.load_worker import undisturbed
from specconform._evidence.run import CpuUse, Fault, FaultKind, Interference, ServerSettings
from specconform._evidence.traffic import Traffic, total
from specconform._probing import faults
from specconform._probing.counters import CounterReader
from specconform._probing.deadlines import Deadlines, Work
from specconform._probing.faults import Interrupted
from specconform._probing.health import Health
from specconform._probing.openai_route import http_request
from specconform._probing.replies import gap_counts, read
from specconform._probing.reply_sample import ReplySample
from specconform._probing.tally import Tally
from specconform._probing.thinking import Thinking, detect
from specconform.engines.client import Completion, CompletionRequest, Counters
from specconform.engines.internals import Layout, StateChange

if TYPE_CHECKING:
    from specconform._probing.chat import Chat

_CHARACTERS_PER_TOKEN = 2  # few, so that a deadline errs on the long side


@dataclass(frozen=True)
class Sent:
    traffic: Traffic
    completions: list[Completion]  # of the requests that succeeded, less those on which we hung up
    fault: Fault | None
    cached: int | None  # prompt tokens that the prefix cache served, by the server's own counter
    interference: Interference


@dataclass(frozen=True)
class _Failure:
    request: CompletionRequest
    error: str
    kind: FaultKind


@dataclass(frozen=True)
class TokenCache:
    """Token ids that a server has given."""

    prompts: dict[str, list[int]] = field(default_factory=dict)  # by id
    filler: dict[str, list[int]] = field(default_factory=dict)  # by workload: text to make its prompts longer with

    def clear(self) -> None:
        self.prompts.clear()
        self.filler.clear()


@dataclass
class Session:
    health: Health
    endpoint: Endpoint
    settings: ServerSettings
    progress: ProgressLog
    launched: float
    chat: bool
    deadlines: Deadlines
    encoded: TokenCache = field(default_factory=TokenCache)
    serving_seconds: float = 0
    served: int = 0  # requests so far
    shared: dict[str, Traffic] = field(default_factory=dict)  # by prompt: sent for two checks
    interference: dict[str, Interference] = field(default_factory=dict)  # by load, in the current probe
    tally: Tally = field(default_factory=Tally)  # likewise
    sample: ReplySample | None = None  # likewise, if the baseline scores its replies
    highest_token: int = 0  # in any prompt so far, which tells the size of the vocabulary
    layout: Layout = field(default_factory=Layout)
    state_changes: Sequence[StateChange] = ()  # that may be sent to this server
    spoiled: bool = False  # a probe has done lasting harm, so the next needs another boot
    attached: bool = False  # it cannot be booted again, and others may use it
    send_load: Callable[..., load.Load] = load.send  # a dry run has its own of these two
    stand_in_chat: "Chat | None" = None

    def __post_init__(self) -> None:
        self.client, self.watch, self.counters = self.health.client, self.health.watch, CounterReader(self.health)

    @cached_property
    def thinking(self) -> Thinking:
        return detect(self.client) if self.chat else Thinking()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Counts the time inside as time in which the server had work."""
        start = clock.now()
        try:
            yield
        finally:
            self.serving_seconds += clock.now() - start

    def send(
        self,
        requests: Sequence[CompletionRequest],
        concurrency: int = 1,
        *,
        seconds: float | None = None,
        counted: bool = True,
        timed_as: str | None = None,
    ) -> Sent:
        """Like `attempt`, but raises Interrupted unless every request succeeds."""
        sent = self.attempt(requests, concurrency, seconds=seconds, counted=counted, timed_as=timed_as)
        if sent.fault:
            raise Interrupted(sent.fault)
        return sent

    def attempt(
        self,
        requests: Sequence[CompletionRequest],
        concurrency: int,
        *,
        seconds: float | None = None,
        counted: bool = True,
        timed_as: str | None = None,
        arrivals: Sequence[float] | None = None,
    ) -> Sent:
        """No request starts after `seconds`. Unless it is `counted`, the server's counters are not read.

        Where timings will be judged, `timed_as` names the load under which other work on the machine is noted.
        With `arrivals`, each request is due that many seconds after the start, and `concurrency` is only a ceiling.
        """
        before = self.counters.read() if counted else Counters()
        self.counters.forget()
        done, interference = self._observed_load(requests, concurrency, seconds, arrivals, timed=timed_as is not None)
        if timed_as is not None:
            self.note_interference(timed_as, interference)
        suspended = interference.suspended
        replies, completions, failures, answered = [], [], [], []
        with undisturbed():  # parsing makes no cycles, and collecting would only slow it
            for request, exchange in zip(requests, done.exchanges, strict=False):
                reply, completion, status = read(self.client, request, exchange, self.launched)
                replies.append(reply)
                completions += [completion] if completion else []
                answered += [(request, completion)] if completion else []
                failures += [_Failure(request, reply.error, faults.blame(status))] if reply.error else []
        fault = self._fault_of(done, failures)
        if suspended and fault and fault.kind in ("request", "error"):
            raise faults.lost_while_suspended(suspended, fault.message)
        after = Counters()
        try:
            after = self.counters.read() if counted and self.health.usable else after
        except ControlError as error:
            fault = fault or self.health.explain(error)
        from_replies = total(completion.drafts for completion in completions)
        drafts = after.drafts - before.drafts if before.drafts and after.drafts else from_replies
        fault = fault or self.counters.restart_in(drafts)
        traffic = Traffic(
            concurrency=concurrency if arrivals is None else done.most_in_flight,
            replies=tuple(replies),
            drafts=drafts,
            preemptions=_rise(before.preemptions, after.preemptions),
            gaps=gap_counts([[stamp for stamp, _ in completion.arrivals] for completion in completions]),
            client_lag=round(done.lag, 6),
            suspended=suspended,
        )
        cached = _rise(before.cached, after.cached)
        if not suspended and not fault and arrivals is None:  # only a steady concurrency shows a pace
            self.deadlines.note_load(traffic, self.client.k, _cached_in(completions) if cached is None else cached)
        self._note_replies(requests[: len(replies)], answered, traffic)
        self.served += len(replies)
        self.serving_seconds += max(0, traffic.seconds - suspended)
        return Sent(traffic, completions, fault, cached, interference)

    def exchange(self, requests: Sequence[HttpRequest], concurrency: int) -> list[Exchange]:
        """For any route. An error is an answer too: only a server that hangs or dies raises Interrupted."""

        def limits(exchanges: Sequence[Exchange]) -> Limits:
            waiting = (each for each, exchange in zip(requests, exchanges, strict=False) if not exchange.ended)
            return scaled([Work(len(str(each.body)) // _CHARACTERS_PER_TOKEN, each.max_tokens) for each in waiting])

        scaled, suspended = self.limits_for_one_load(), clock.suspended()
        self.counters.forget()
        self.tally.note_requests(requests, concurrency)
        with self.serving():
            done = self.send_load(self.endpoint, requests, concurrency, lambda _: self.health.usable, limits=limits)
        self.served += len(requests)
        pairs = zip(requests, done.exchanges, strict=False)
        broken = [each for each, exchange in pairs if exchange.error or (exchange.status or 0) >= 500]
        stalled = done.stall and self.health.usable
        if fault := self.health.hung(done.stall or "") if stalled else self.health.death(wait=bool(broken)):
            raise Interrupted(fault.model_copy(update={"request": curl((broken or requests)[0])}))
        if broken and (suspended := clock.suspended() - suspended):
            raise faults.lost_while_suspended(suspended, "a request failed")
        return done.exchanges

    def _note_replies(
        self,
        requests: Sequence[CompletionRequest],
        answered: Sequence[tuple[CompletionRequest, Completion]],
        traffic: Traffic,
    ) -> None:
        self.tally.note_completions(requests, traffic.preemptions)
        self.highest_token = max([self.highest_token, *(max(each.prompt, default=0) for each in requests)])
        if self.sample:
            self.sample.offer(answered, min(traffic.concurrency, len(requests)), preempted=bool(traffic.preemptions))

    def note_interference(self, load_name: str, more: Interference) -> None:
        self.interference[load_name] = self.interference.get(load_name, Interference()) + more

    def _observed_load(
        self,
        requests: Sequence[CompletionRequest],
        concurrency: int,
        seconds: float | None,
        arrivals: Sequence[float] | None,
        *,
        timed: bool,
    ) -> tuple[load.Load, Interference]:
        start, suspended = time.perf_counter(), clock.suspended()
        with self.health.instance._measuring_cpu() if timed else contextlib.nullcontext(CpuUse) as cpu_use:
            done = self._load(requests, concurrency, seconds, arrivals)
            cpu = cpu_use()
        return done, Interference(
            suspended=round(clock.suspended() - suspended, 3),
            foreign_gpu_pids=self.watch.foreign_gpu_pids_since(start),
            gpu_error=(timed and self.watch.blind_since(start)) or "",
            cpu=cpu,
        )

    def _load(
        self,
        requests: Sequence[CompletionRequest],
        concurrency: int,
        seconds: float | None,
        arrivals: Sequence[float] | None,
    ) -> load.Load:
        def keep_going(finished: int) -> bool:
            if len(requests) > 1:
                self.progress.detail = f"{finished} of {len(requests)} requests done"
            return self.health.usable

        def limits(exchanges: Sequence[Exchange]) -> Limits:
            pairs = list(zip(requests, exchanges, strict=False))
            if not self.deadlines.speed_known:  # the replies of this very load may be the first
                replies = tuple(read(self.client, *pair, self.launched).reply for pair in pairs if pair[1].ended)
                self.deadlines.note_load(Traffic(concurrency=concurrency, replies=replies), self.client.k, None)
            return scaled([Work(len(each.prompt), each.max_tokens) for each, exchange in pairs if not exchange.ended])

        sent = [
            replace(http_request(self.client, each), hang_up_after=each.hang_up_after, max_tokens=each.max_tokens)
            for each in requests
        ]
        scaled = self.limits_for_one_load()
        done = self.send_load(
            self.endpoint, sent, concurrency, keep_going, seconds=seconds, limits=limits, arrivals=arrivals
        )
        self.tally.note_requests(sent, concurrency if arrivals is None else done.most_in_flight)
        return done

    def limits_for_one_load(self) -> Callable[[Sequence[Work]], Limits]:
        """It remembers a compiler that it has seen: the reply comes some time after that has ended."""
        compiled = False

        def limits(in_flight: Sequence[Work]) -> Limits:
            nonlocal compiled
            compiled = compiled or self.health.instance.is_compiling()
            return self.deadlines.limits(in_flight, compiling=compiled)

        return limits

    def _fault_of(self, done: load.Load, failures: list[_Failure]) -> Fault | None:
        # A refusal must not hide a request that the server took and then failed.
        worst = min(failures, key=lambda failure: failure.kind == "error", default=None)
        if done.stall and self.health.usable:
            fault: Fault | None = self.health.hung(done.stall)
        else:
            fault = self.health.death(wait=bool(worst and worst.kind == "request"))
        if worst is None:
            return fault
        message = f"{len(failures)} of {len(done.exchanges)} requests failed; {worst.request.prompt_id}: {worst.error}"
        counts = {"failed": len(failures), "sent": len(done.exchanges)}
        fault = fault or self.health.fault(worst.kind, message).model_copy(update=counts)
        return fault.model_copy(update={"request": curl(http_request(self.client, worst.request))})


def _cached_in(completions: Sequence[Completion]) -> int | None:
    counts = [completion.cached for completion in completions]
    return None if None in counts else sum(filter(None, counts))


def _rise(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else after - before
