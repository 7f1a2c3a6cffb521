"""Labels a container with the run that owns it, and removes those whose run is certainly dead."""

import contextlib
import hashlib
import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from specconform._base.folders import Progress
from specconform.launchers.docker.daemon import cause_of, remove

if TYPE_CHECKING:
    from docker import APIClient

_PREFIX = "specconform."
_STATE, _START_TICKS = 0, 19  # in /proc/PID/stat, counted from after the program's name


def labels(name: str) -> dict[str, str]:
    pid = os.getpid()
    stat = _stat(pid)
    owner = {**_place(), "name": name, "pid": str(pid), "started": stat[_START_TICKS] if stat else ""}
    return {_PREFIX + key: value for key, value in owner.items()}


def remove_abandoned(api: "APIClient", progress: Progress) -> None:
    from docker.errors import APIError

    for container in api.containers(all=True, filters={"label": f"{_PREFIX}name"}):
        owner = {key[len(_PREFIX) :]: value for key, value in container["Labels"].items() if key.startswith(_PREFIX)}
        name = owner["name"]
        # An image committed from a container of ours hands its labels on to other people's containers.
        if f"/{name}" in container["Names"] and _is_dead(owner, container["State"]):
            try:
                remove(api, container["Id"])
            except APIError as error:
                progress(f"could not remove container {name}, which a dead run left: {cause_of(error)}")
            else:
                progress(f"removed container {name}, which a dead run left")


def _is_dead(owner: Mapping[str, str], state: str) -> bool:
    here = _place()
    same = {key for key, value in here.items() if value and owner.get(key) == value}
    if "user" not in same or not (here["boot"] and owner.get("boot")):
        return False
    if "boot" not in same:
        # Cloned machines look alike, but no container of ours runs on after a reboot.
        return "machine" in same and state in ("exited", "dead")
    if "namespaces" not in same or not owner.get("pid", "").isdecimal() or not owner.get("started"):
        return False
    try:
        os.kill(int(owner["pid"]), 0)
    except ProcessLookupError:
        return True
    except (PermissionError, OverflowError):
        pass
    stat = _stat(int(owner["pid"]))
    return bool(stat) and (stat[_STATE] == "Z" or stat[_START_TICKS] != owner["started"])


def _place() -> dict[str, str]:
    """Where a pid and a start time mean something. What cannot be told is empty."""
    machine = _read("/etc/machine-id")
    namespaces = ""
    with contextlib.suppress(OSError):
        if Path("/proc/self").readlink().name == str(os.getpid()):  # else /proc is another namespace's
            links = (Path("/proc/self/ns", kind) for kind in ("pid", "time"))
            namespaces = " ".join(str(link.readlink()) for link in links if link.is_symlink())
    return {
        "user": str(os.getuid()),
        # Hashed, since the id is meant to stay on the machine.
        "machine": machine and hashlib.sha256(f"{_PREFIX}{machine}{socket.gethostname()}".encode()).hexdigest()[:32],
        "boot": _read("/proc/sys/kernel/random/boot_id"),
        "namespaces": namespaces,
    }


def _stat(pid: int) -> list[str]:
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""
