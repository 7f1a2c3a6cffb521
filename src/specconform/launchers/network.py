"""The loopback port on which a server of ours listens."""

import contextlib
import socket
from collections.abc import Collection, Iterator, Mapping
from urllib.parse import urlsplit

import psutil

_LOOPBACK = "127.0.0.1,localhost"
_LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1", "0.0.0.0")


def _listeners(port: int) -> Iterator[int]:
    for each in psutil.net_connections("tcp"):
        if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port and each.pid is not None:
            yield each.pid


def foreign_listener_on(port: int, ours: Collection[int]) -> str | None:
    """Another process that listens there, if this user may see it."""
    with contextlib.suppress(psutil.Error):
        for pid in _listeners(port):
            if pid not in ours:
                return f"{psutil.Process(pid).name()} (pid {pid})"
    return None


def is_held(port: int) -> bool:
    """Whether anything in our network namespace listens there, whoever owns it."""
    listening = (each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
    return any(each.laddr and each.laddr.port == port for each in listening)


def processes_behind(url: str) -> set[int]:
    """The process that listens at a loopback URL, with its descendants, if this user may see it."""
    address = urlsplit(url)
    if address.hostname not in _LOCAL_HOSTS:
        return set()
    port, found = address.port or (443 if address.scheme == "https" else 80), set[int]()
    with contextlib.suppress(psutil.Error):
        for pid in filter(None, _listeners(port)):
            found |= {pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))}
    return found


def proxy_exemptions(env: Mapping[str, str]) -> dict[str, str]:
    """Some engines warm up with a request to their own port, which a proxy cannot reach."""
    if not any(name.lower() in ("http_proxy", "all_proxy") for name in env):
        return {}
    listed = env.get("no_proxy") or env.get("NO_PROXY")
    if listed == "*":
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{listed},{_LOOPBACK}" if listed else _LOOPBACK)


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port: int = listener.getsockname()[1]
    return port
