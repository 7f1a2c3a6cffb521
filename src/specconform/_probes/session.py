"""A running server, as probes use it: requests go in, and evidence or a fault comes out."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from specconform._base.progress import Ticker
from specconform._client import events, load
from specconform._client.control import ControlError
from specconform._engines.wire import Completion, Counters, Generation, Wire
from specconform._evidence.run import Fault, FaultKind, Settings
from specconform._evidence.traffic import Reply, Traffic, total
from specconform._launch.memory import Watch
from specconform._launch.server import Log, Server

# A connection breaks a moment before the exit status of the process behind it can be read.
_DEATH_SECONDS = 3
# The errors of reading a message that lacks a field, or has one of the wrong type.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


class Interrupted(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


@dataclass(frozen=True)
class Sent:
    traffic: Traffic
    completions: list[Completion]  # of the requests that succeeded
    fault: Fault | None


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
    stalled: bool = False

    @property
    def usable(self) -> bool:
        return not self.stalled and not self.watch.tripped and self.server.ended() is None

    def send(self, generations: Sequence[Generation], concurrency: int = 1) -> Sent:
        """Raises Interrupted unless every request succeeds."""
        sent = self.attempt(generations, concurrency)
        if sent.fault:
            raise Interrupted(sent.fault)
        return sent

    def attempt(self, generations: Sequence[Generation], concurrency: int) -> Sent:
        before = self.wire.counters()
        done = self._load(generations, concurrency)
        replies, completions = [], []
        for generation, exchange in zip(generations, done.exchanges, strict=False):
            reply, completion = self._read(generation, exchange)
            replies.append(reply)
            completions += [completion] if completion else []
        fault = self._fault_of(done, replies)
        after = Counters()
        try:
            after = self.wire.counters() if self.usable else after
        except ControlError as error:
            fault = fault or self.explain(error)
        drafts = (
            after.drafts - before.drafts if before.drafts and after.drafts else total(c.drafts for c in completions)
        )
        if drafts and min(drafts.steps, drafts.proposed, drafts.accepted) < 0:
            fault = fault or self.fault("crash", "the server's counters went backwards: a part of it restarted")
        counted = before.preemptions is not None and after.preemptions is not None
        traffic = Traffic(
            concurrency=concurrency,
            replies=tuple(replies),
            drafts=drafts,
            preemptions=(after.preemptions or 0) - (before.preemptions or 0) if counted else None,
        )
        return Sent(traffic, completions, fault)

    def _load(self, generations: Sequence[Generation], concurrency: int) -> load.Load:
        def keep_going(finished: int) -> bool:
            if len(generations) > 1:
                self.ticker.detail = f"{finished} of {len(generations)} requests done"
            return self.usable

        requests = [self.wire.request(generation) for generation in generations]
        return load.send(self.endpoint, requests, min(concurrency, len(requests)), keep_going)

    def _read(self, generation: Generation, exchange: load.Exchange) -> tuple[Reply, Completion | None]:
        reply = Reply(
            prompt_id=generation.prompt_id,
            prompt_tokens=len(generation.prompt),
            max_tokens=generation.max_tokens,
            started=round(exchange.started - self.launched, 6),
            seconds=round(exchange.ended - exchange.started, 6),
        )
        try:
            completion = self.wire.completion(generation, events.messages(exchange, generation.stream))
            first = completion.first_token if generation.stream else None
            fields = {
                "tokens": () if generation.stream else completion.tokens,
                "count": completion.count,
                "finish": completion.finish,
                "first_token": first and round(first - exchange.started, 6),
                "drafts": completion.drafts,
            }
            return Reply.model_validate(dict(reply) | fields), completion
        except events.BadReply as error:
            return reply.model_copy(update={"error": str(error)}), None
        except MALFORMED as error:
            return reply.model_copy(update={"error": f"the reply is not in the engine's format ({error!r})"}), None

    def _fault_of(self, done: load.Load, replies: list[Reply]) -> Fault | None:
        failed = [(reply, exchange) for reply, exchange in zip(replies, done.exchanges, strict=True) if reply.error]
        if done.stall and self.usable:
            self.stalled = True
            health = self.wire.control.status(self.wire.health_path)
            said = f"answers {health}" if health else "does not answer either"
            return self.fault("stall", f"the server hung: {done.stall}, and {self.wire.health_path} {said}")
        if death := self.death(wait=bool(failed)):
            return death
        if not failed:
            return None
        reply, exchange = failed[0]
        message = f"{len(failed)} of {len(replies)} requests failed; {reply.prompt_id}: {reply.error}"
        return self.fault(_blame(exchange.status), message)

    def explain(self, error: ControlError) -> Fault:
        if death := self.death(wait=True):
            return death
        if error.status is None:
            self.stalled = True
            return self.fault("stall", f"the server stopped answering: {error}")
        return self.fault(_blame(error.status), str(error))

    def death(self, *, wait: bool = False) -> Fault | None:
        deadline = time.monotonic() + (_DEATH_SECONDS if wait or self.watch.tripped else 0)
        while (ended := self.server.ended()) is None and time.monotonic() < deadline:
            time.sleep(0.05)
        if self.watch.tripped:
            return self.fault("watchdog", f"the watchdog killed the server: {self.watch.tripped}")
        return self.fault("crash", f"the server {ended}") if ended else None

    def fault(self, kind: FaultKind, message: str) -> Fault:
        return Fault(kind=kind, message=message, log_tail=self.log.tail())


def _blame(status: int | None) -> FaultKind:
    """A request that the server refuses as wrong is our mistake, or the matrix's; "too many" is overload."""
    return "error" if status and 400 <= status < 500 and status != 429 else "request"
