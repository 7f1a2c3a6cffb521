"""Holds a container from its creation to its removal, so that none outlives the run, even a run that gets SIGKILL.

It reads the request from standard input, copies the container's output to standard error, and reports the start and
the end on standard output, a line of JSON each. When standard input closes, as it does however the run ends, it
removes the container. The run cannot do that itself: interrupted while the daemon creates one, it would find nothing.
"""

import contextlib
import io
import json
import os
import select
import signal
import tarfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from specconform._base.errors import SetupError
from specconform.launchers.docker.daemon import connect, remove
from specconform.launchers.reaper import GRACE_SECONDS, KILL

if TYPE_CHECKING:
    from docker import APIClient

CACHE = Path("/specconform/compiled/cache")  # a kept compile cache; its parent is the volume
_LONGEST_LINE = 2**20


def _write(descriptor: int, data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):  # the run is dead
        while data:
            data = data[os.write(descriptor, data) :]


def _report(**facts: object) -> None:
    _write(1, json.dumps(facts).encode() + b"\n")


def _copy(output: Iterable[Any]) -> None:
    """The two streams arrive in pieces, mixed. Only whole lines go on, or a secret could be cut and stay unmasked."""
    unfinished = [b"", b""]
    for pieces in output:
        for stream, piece in enumerate(pieces):
            lines, newline, unfinished[stream] = (unfinished[stream] + (piece or b"")).rpartition(b"\n")
            _write(2, lines + newline)
            if len(unfinished[stream]) > _LONGEST_LINE:
                _write(2, unfinished[stream] + b"\n")
                unfinished[stream] = b""
    _write(2, b"".join(line + b"\n" for line in unfinished if line))


def _obey(name: str, signals: int) -> None:
    with contextlib.suppress(SetupError), connect() as api:
        ready = select.select([0, signals], [], [])[0]
        if 0 in ready and os.read(0, len(KILL)) == KILL:
            api.kill(name)
        else:
            api.stop(name, timeout=GRACE_SECONDS)


def _open_cache(api: "APIClient", name: str) -> None:
    """A new volume is root's, and the image's user may be another. Only the daemon can make a folder there."""
    folder = tarfile.TarInfo(CACHE.name)
    folder.type, folder.mode = tarfile.DIRTYPE, 0o777
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(folder)
    api.put_archive(name, str(CACHE.parent), packed.getvalue())


def _run(api: "APIClient", name: str, request: dict[str, Any], signals: int) -> dict[str, object]:
    from docker.errors import NotFound

    identity = api.create_container_from_config(request, name)["Id"]  # type: ignore[no-untyped-call]
    if any(mount["Target"] == str(CACHE.parent) for mount in request["HostConfig"]["Mounts"]):
        _open_cache(api, name)
    copier = threading.Thread(target=_copy, args=(api.attach(name, stream=True, demux=True),), daemon=True)
    copier.start()
    api.start(name)
    _report(id=identity, pid=api.inspect_container(name)["State"]["Pid"])
    threading.Thread(target=_obey, args=(name, signals), daemon=True).start()
    end: dict[str, object] = {"status": api.wait(name)["StatusCode"]}
    copier.join(timeout=5)
    with contextlib.suppress(NotFound):  # somebody else removed it
        end["out_of_memory"] = api.inspect_container(name)["State"]["OOMKilled"]
    return end


def main() -> None:
    # A signal only wakes the thread that stops the container, so it cannot cut a call to the daemon short.
    signals, wake = os.pipe()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: os.write(wake, b"!"))
    # Unbuffered, or an order that follows the request at once would be swallowed with it.
    line = os.fdopen(0, "rb", buffering=0, closefd=False).readline()
    if not line.endswith(b"\n"):
        return
    launch = json.loads(line)
    try:
        with connect() as api:
            end = _run(api, launch["name"], launch["request"], signals)
    except SetupError as error:
        end = {"error": str(error)}
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # ends the log
    _report(**end)
    with connect() as api:
        remove(api, launch["name"])
