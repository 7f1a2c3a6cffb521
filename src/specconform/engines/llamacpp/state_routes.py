"""Erasing, saving and restoring llama-server's slots, and waiting until it sleeps."""

import contextlib
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from specconform._base import clock
from specconform._client.control import ControlClient, ControlError

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 60


def erase_slots(slots: int, control: ControlClient, seconds: float) -> None:
    for slot in range(slots):
        control.post(f"/slots/{slot}?action=erase", {}, seconds)


def restore_slots(slots: int, on_host: Callable[[str], Path | None], control: ControlClient, seconds: float) -> None:
    """Each slot is emptied in between, or what the file lacks would still be there."""
    name = f"specconform-{uuid.uuid4().hex}.bin"
    try:
        for slot in range(slots):
            for action in ("save", "erase", "restore"):
                control.post(f"/slots/{slot}?action={action}", {"filename": name}, seconds)
    finally:
        if path := on_host(name):
            with contextlib.suppress(OSError):  # a container may have written it as another user
                path.unlink()


def wait_for_sleep(idle_seconds: int, control: ControlClient, seconds: float) -> None:
    """Reading /props does not count as activity. The next request wakes the server."""
    deadline = clock.now() + idle_seconds + (grace := min(seconds, _GRACE_SECONDS))
    while not control.json("/props").get("is_sleeping"):
        if clock.now() > deadline:
            raise ControlError(f"/props does not show it asleep after {idle_seconds + grace:g} s of idleness", 408)
        time.sleep(_POLL_SECONDS)
