"""Keeps a few replies of every load and length that a probe sends, so that the baseline can score them."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from specconform._evidence.batches import Sampling
from specconform._evidence.served import ServedReply
from specconform.engines.client import Completion, CompletionRequest

_PER_STRATUM = 6
_LONG_PROMPTS_PER_STRATUM, _LONG_PROMPT = 2, 2048
# Under these, the baseline's plain logprobs still bound which tokens can come.
_SCORABLE_SETTINGS = {"temperature", "top_k", "top_p", "min_p", "presence_penalty", "seed"}


@dataclass
class ReplySample:
    check: str
    seed: int
    _kept: dict[object, list[tuple[float, ServedReply]]] = field(default_factory=dict)

    @property
    def replies(self) -> tuple[ServedReply, ...]:
        return tuple(reply for kept in self._kept.values() for _, reply in kept)

    def offer(self, answered: Sequence[tuple[CompletionRequest, Completion]], load: int, *, preempted: bool) -> None:
        for request, completion in answered:
            if not _is_scorable(request, completion):
                continue
            stall, stalled_at = _longest_stall(completion) if preempted and request.stream else (0, None)
            reply = ServedReply.model_construct(
                check=self.check,
                prompt_id=request.prompt_id,
                prompt=request.prompt,
                tokens=completion.tokens,
                concurrency=load,
                preempted=preempted,
                stalled_at=stalled_at,
                ignore_eos=request.ignore_eos,
                sampling=request.sampling,
            )
            # No engine says which request it preempted, but that one's stream stalls the longest.
            rank = self._draw(request) if stalled_at is None else -stall
            kept = self._kept.setdefault(reply.stratum, [])
            kept.append((rank, reply))
            kept.sort(key=lambda entry: entry[0])
            del kept[_LONG_PROMPTS_PER_STRATUM if len(request.prompt) >= _LONG_PROMPT else _PER_STRATUM :]

    def _draw(self, request: CompletionRequest) -> float:
        name = f"{self.seed} {request.prompt_id} {len(request.prompt)}"
        return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=4).digest())


def _is_scorable(request: CompletionRequest, completion: Completion) -> bool:
    sampling = request.sampling or Sampling()
    settings_fit = sampling.temperature <= 1 and sampling.model_dump(exclude_defaults=True).keys() <= _SCORABLE_SETTINGS
    # A stream may leave out the id of a token that is part of a character. Any other gap is for the baseline to see.
    whole = len(completion.tokens) > 1 and (len(completion.tokens) >= completion.count or completion.text.isascii())
    return settings_fit and whole and bool(request.prompt) and request.force is None and not request.score_last


def _longest_stall(completion: Completion) -> tuple[float, int]:
    """Its seconds, and the tokens before it."""
    pauses = (later[0] - earlier[0] for earlier, later in itertools.pairwise(completion.arrivals))
    counts = itertools.accumulate(count for _, count in completion.arrivals)
    return max(zip(pauses, counts, strict=False), default=(0, 0))
