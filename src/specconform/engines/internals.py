"""What a server's flags say of its insides: how it divides its work, and the routes that change its state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from specconform._client.control import ControlClient
from specconform._evidence.run import ChangeKind


@dataclass(frozen=True)
class Layout:
    max_sequences: int | None = None  # in all replicas together
    kv_tokens: int | None = None  # that the requests of one replica share
    private_kv: bool = False  # each sequence has a KV cache of its own
    preempts: bool = True  # when the KV cache is full; otherwise it fails requests
    reserves_fixed_length: bool = False  # a request that ignores EOS is admitted only with room for its whole reply
    prefill_chunks: tuple[int, ...] = ()  # the sizes at which a prompt is split
    prefix_cache: bool = True
    replicas: int = 1  # each has its own caches, and a request may go to any


@dataclass(frozen=True)
class StateChange:
    """There and back, such as to sleep and awake again. The next request should be served as before."""

    kind: ChangeKind
    apply: Callable[[ControlClient, float], None]  # it gets the seconds that one call may take
    left_out: str = ""  # why it cannot be tried, though the flags enable it


def posts(*calls: tuple[str, dict[str, Any]]) -> Callable[[ControlClient, float], None]:
    """Each call is a path and its body."""

    def apply(control: ControlClient, seconds: float) -> None:
        for path, body in calls:
            control.post(path, body, seconds)

    return apply
