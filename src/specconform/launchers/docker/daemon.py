"""Connects to the Docker daemon, and words its failures."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from specconform._base.errors import SetupError

if TYPE_CHECKING:
    from docker import APIClient

# On a busy machine, creating or removing a container can take far longer than the SDK's minute.
_TIMEOUT_SECONDS = 180


def cause_of(error: BaseException) -> str:
    """The daemon's own words or the system's, without the layers of the HTTP library around them."""
    while not (said := getattr(error, "explanation", None) or getattr(error, "strerror", None)):
        if (inner := error.__cause__ or error.__context__) is None:
            return str(error)
        error = inner
    return str(said).strip()


@contextlib.contextmanager
def connect() -> Iterator["APIClient"]:
    """A client of the daemon that the environment names. What fails in the block becomes a SetupError."""
    import docker
    from docker.errors import DockerException

    try:
        api = docker.from_env(timeout=_TIMEOUT_SECONDS).api
    except (DockerException, OSError) as error:
        where = f" at {host}" if (host := os.environ.get("DOCKER_HOST")) else ""
        raise SetupError(
            f"no Docker daemon answers{where}: {cause_of(error)}. Check that `docker info` works for this user, "
            "or give the engine a command in place of an image."
        ) from error
    try:
        yield api
    except (DockerException, OSError) as error:
        raise SetupError(f"Docker failed: {cause_of(error)}") from error
    finally:
        api.close()


def inspect_image(api: "APIClient", image: str) -> dict[str, Any]:
    return dict(api.inspect_image(image))  # type: ignore[no-untyped-call]


def image_settings(image: str) -> dict[str, Any]:
    """Its `Entrypoint`, `User` and `WorkingDir`, among others."""
    with connect() as api:
        return dict(inspect_image(api, image).get("Config") or {})


@dataclass(frozen=True)
class Daemon:
    podman: tuple[int, ...] | None  # its version, if Podman stands in for Docker
    rootless: bool
    selinux: bool

    @classmethod
    def ask(cls) -> "Daemon":
        with connect() as api:
            parts, options = api.version().get("Components") or (), api.info().get("SecurityOptions") or ()
        podman = next((part["Version"] for part in parts if part["Name"].startswith("Podman")), None)
        version = podman and tuple(map(int, re.findall(r"\d+", podman)[:2]))
        return cls(version or None, "name=rootless" in options, "name=selinux" in options)


def remove(api: "APIClient", container: str) -> None:
    """Return when the container is gone, with its anonymous volumes, whoever removed it."""
    from docker.errors import APIError, NotFound

    with contextlib.suppress(NotFound):
        try:
            api.remove_container(container, v=True, force=True)
        except APIError as error:
            if "already in progress" not in cause_of(error):
                raise
            api.wait(container, timeout=_TIMEOUT_SECONDS, condition="removed")
