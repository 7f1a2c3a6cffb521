"""Decides when a server has hung, from the signs of life of the requests in flight."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from specconform._base import clock
from specconform._client.exchange import Endpoint

# A stream has at most one message a token, but a read may hold only a part of one.
_READS_PER_TOKEN = 4
_OTHER_READS = 64
_REVIEW_SECONDS = 1


@dataclass(frozen=True)
class Limits:
    stall: float  # with no token on any stream, when all the requests are streams
    request: float  # with no token and no request ending


@dataclass(slots=True)
class Activity:
    """When a message last came, by `time.perf_counter`."""

    last_progress: float = 0
    last_excess: float = 0  # on a reply that is longer than the tokens asked for can explain


def read_allowance(max_tokens: int) -> int:
    """The reads of a stream that count as progress. Without a bound, an endless one would live for ever."""
    return _READS_PER_TOKEN * max_tokens + _OTHER_READS if max_tokens else 0


class HangDetector:
    """Any request's progress counts: one that waits its turn on a busy server has not stalled."""

    def __init__(self, endpoint: Endpoint, streamed: bool, limits: Callable[[], Limits] | None = None) -> None:
        """`limits` may be slow, so it is asked only after a wait as long as the shorter of the endpoint's."""
        self._limits = Limits(endpoint.stall_seconds, endpoint.request_seconds)
        self._soonest = min(endpoint.stall_seconds, endpoint.request_seconds)
        self._streamed, self._review = streamed, limits
        self._finished, self._last_progress = 0, 0.0
        self._finished_at = self._progress_at = clock.now()
        self._reviewed_at = -math.inf

    def check(self, finished: int, activity: Activity) -> str | None:
        """Call it often. Returns how the server has hung, if it has."""
        now = clock.now()
        if finished != self._finished:
            self._finished, self._finished_at, self._progress_at = finished, now, now
        if activity.last_progress != self._last_progress:
            self._last_progress, self._progress_at = activity.last_progress, now
        overrun = self._streamed and activity.last_excess > activity.last_progress
        waited = now - (self._finished_at if overrun else self._progress_at)
        if waited <= self._soonest:
            return None
        if self._review:
            if now - self._reviewed_at < _REVIEW_SECONDS:
                return None
            self._limits, self._reviewed_at = self._review(), now
        stall, request = self._limits.stall, self._limits.request
        if self._streamed and not overrun and waited > stall and stall <= request:
            return f"no token came for {stall:g} s (timeouts.stall)"
        if waited > request:
            took = f"a request took over {request:g} s (timeouts.request)"
            return f"{took}, streaming more than the tokens asked for" if overrun else took
        return None
