"""The loopback port on which a server of ours listens."""

import contextlib
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

import psutil

_LOOPBACK = "127.0.0.1,localhost"
_LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1", "0.0.0.0")


def stranger_on(port: int, ours: Collection[int]) -> str | None:
    """Another process that listens there, if this user may see it."""
    with contextlib.suppress(psutil.Error):
        for socket in psutil.net_connections("tcp"):
            listens = socket.status == psutil.CONN_LISTEN and socket.laddr and socket.laddr.port == port
            if listens and socket.pid is not None and socket.pid not in ours:
                return f"{psutil.Process(socket.pid).name()} (pid {socket.pid})"
    return None


def processes_behind(url: str) -> set[int]:
    """The process that listens at a loopback URL, with its descendants, if this user may see it."""
    address = urlsplit(url)
    if address.hostname not in _LOCAL_HOSTS:
        return set()
    port, found = address.port or (443 if address.scheme == "https" else 80), set[int]()
    with contextlib.suppress(psutil.Error):
        for socket in psutil.net_connections("tcp"):
            if socket.status == psutil.CONN_LISTEN and socket.laddr and socket.laddr.port == port and socket.pid:
                found |= {socket.pid, *(each.pid for each in psutil.Process(socket.pid).children(recursive=True))}
    return found


def past_the_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """Some engines warm up with a request to their own port, which a proxy cannot reach."""
    if not any(name.lower() in ("http_proxy", "all_proxy") for name in env):
        return {}
    listed = env.get("no_proxy") or env.get("NO_PROXY")
    if listed == "*":
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{listed},{_LOOPBACK}" if listed else _LOOPBACK)
