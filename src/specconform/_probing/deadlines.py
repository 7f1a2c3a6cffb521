"""How long to wait for a server, from the work that it was given and the speed that it has shown."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from specconform._client.hang import Limits
from specconform._evidence.traffic import SpecDecodeCounts, Traffic
from specconform._matrix.schema import Timeouts

_MARGIN = 4  # times as slow as measured
_SERIAL_MARGIN = 2  # for a wider batch than was measured, on top of taking its requests one after another
# Attention makes a token of a prompt this long about twice as costly as one of a short prompt.
_LONG_CONTEXT = 2**17
# A prompt is unlike those seen so far if it is this much longer than any of them, and long.
_UNLIKE = 4
_LONG_PROMPT = 2048


class Work(NamedTuple):
    prompt_tokens: int
    max_tokens: int


def decode_steps(tokens: int, drafts: SpecDecodeCounts | None, k: int) -> float:
    """The steps that made these tokens; without counts, the fewest that could have."""
    return tokens - drafts.accepted if drafts else tokens / (k + 1)


@dataclass
class _Pace:
    seconds: float = 0
    units: float = 0

    def add(self, seconds: float, units: float) -> None:
        self.seconds += seconds
        self.units += units

    @property
    def each(self) -> float:
        return self.seconds / self.units


class Deadlines:
    """For one boot. A timeout that the matrix sets is taken as it is."""

    def __init__(self, timeouts: Timeouts) -> None:
        self.patient = True  # before a speed is known: a first request may compile for minutes
        self._timeouts = timeouts
        self._steps: dict[int, _Pace] = defaultdict(_Pace)  # by concurrency
        self._prefill = _Pace()
        self._longest_prompt = 0

    @property
    def speed_known(self) -> bool:
        return bool(self._steps)

    def note_load(self, traffic: Traffic, k: int, cached: int | None) -> None:
        """`cached` are the prompt tokens that came from the prefix cache, which show nothing of a prompt's cost."""
        if not (ended := [reply for reply in traffic.replies if reply.finish]):
            return
        steps = max(len(ended), decode_steps(sum(reply.count for reply in ended), traffic.drafts, k))
        prompts = [reply.prompt_tokens for reply in ended]
        width = min(traffic.concurrency, len(traffic.replies))
        self.note_steps(width, sum(reply.seconds for reply in ended), steps, max(prompts))
        if width == 1 and cached is not None and cached < sum(prompts) and all(reply.first_token for reply in ended):
            self.note_prefill(sum(reply.first_token or 0 for reply in ended), sum(prompts) - cached)

    def note_steps(self, concurrency: int, seconds: float, steps: float, longest_prompt: int) -> None:
        """Decode steps and not tokens, since the next request may have none of its drafts accepted."""
        self._steps[concurrency].add(seconds, max(steps, 1))
        self._longest_prompt = max(self._longest_prompt, longest_prompt)

    def note_prefill(self, seconds: float, computed_tokens: int) -> None:
        self._prefill.add(seconds, computed_tokens)

    def limits(self, in_flight: Sequence[Work], *, compiling: bool = False) -> Limits:
        given = self._timeouts
        patience = max(given.request, given.stall)
        if not self.speed_known or not in_flight:
            stall = request = patience if self.patient else given.stall
        else:
            prefills = [self._prefill_seconds(work.prompt_tokens) for work in in_flight]
            decoding = self._step_seconds(len(in_flight)) * max(work.max_tokens for work in in_flight)
            stall = given.stall + math.ceil(max(prefills))
            request = given.stall + math.ceil(sum(prefills) + decoding)
            longest = max(work.prompt_tokens for work in in_flight)
            if compiling or longest > max(_LONG_PROMPT, _UNLIKE * self._longest_prompt):
                stall, request = max(stall, patience), max(request, patience)
        return Limits(
            stall=given.stall if "stall" in given.model_fields_set else stall,
            request=given.request if "request" in given.model_fields_set else request,
        )

    def _step_seconds(self, concurrency: int) -> float:
        paces = self._steps.items()
        return min(pace.each * max(_MARGIN, _SERIAL_MARGIN * concurrency / measured) for measured, pace in paces)

    def _prefill_seconds(self, tokens: int) -> float:
        # A prompt's tokens are computed together, so each costs less than a step.
        each = self._step_seconds(1) / 2
        if self._prefill.units:
            each = _MARGIN * self._prefill.each
        return each * tokens * (1 + tokens / _LONG_CONTEXT)
