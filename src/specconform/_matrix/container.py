"""The `container` table of an engine, whose keys take the values of `docker run`'s options."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from specconform._base.errors import nearest
from specconform._matrix.values import KeyProblem, Size, Table, lower_keys

UNLIMITED = -1
MOUNT = re.compile(r"(/[^:]*):(/[^:]*)(?::(ro|rw))?")
DEVICE = re.compile(r"(/dev/[^:]+)(?::(/[^:]+))?(?::([rwm]{1,3}))?")
_ULIMIT_NAMES = re.findall(
    r"\w+", "core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack"
)
# With these, a process can take the processor from all others.
_PRIORITY_ULIMITS = ("nice", "rtprio")


def soft_and_hard(ulimit: int | str) -> tuple[int, int]:
    soft, _, hard = str(ulimit).partition(":")
    return int(soft), int(hard or soft)


def _parse_ulimit(value: Any) -> int | str:
    text = str(value).strip().lower().replace("unlimited", str(UNLIMITED))
    if not re.fullmatch(r"(-1|\d{1,18})(:(-1|\d{1,18}))?", text):
        raise ValueError(f'{value!r} is not a limit; write a whole number, -1 for no limit, or "SOFT:HARD"')
    soft, hard = soft_and_hard(text)
    if hard != UNLIMITED and not 0 <= soft <= hard:
        raise ValueError(f"the soft limit of {value!r} is above its hard limit")
    return soft if soft == hard else text


def _check_ulimit_names(ulimits: dict[str, int | str]) -> dict[str, int | str]:
    for name in ulimits:
        if name not in _ULIMIT_NAMES:
            raise KeyProblem(f"there is no such ulimit; {nearest(name, _ULIMIT_NAMES)}", name)
    return ulimits


def _parse_capability(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]+", name.strip()):
        raise ValueError(f'{name!r} is not a Linux capability; give one an entry, such as "SYS_NICE"')
    return name.strip().upper().removeprefix("CAP_")


def _check_device(device: str) -> str:
    if not DEVICE.fullmatch(device):
        raise ValueError(f'{device!r} is not /dev/NAME[:CONTAINER][:rwm], such as "/dev/infiniband"')
    return device


Ulimit = Annotated[int | str, BeforeValidator(_parse_ulimit)]
Ulimits = Annotated[dict[str, Ulimit], BeforeValidator(lower_keys), AfterValidator(_check_ulimit_names)]


class Container(Table):
    """What a container gets. Everything but `shared_memory` and `ulimits` needs `trusted`."""

    trusted: bool = False
    shared_memory: Size = 16 * 2**30
    ulimits: Ulimits = Field(default_factory=dict)
    pass_env: list[str] = Field(default_factory=list)
    mounts: list[str] = Field(default_factory=list)
    host_ipc: bool = False
    cap_add: list[Annotated[str, AfterValidator(_parse_capability)]] = Field(default_factory=list)
    devices: list[Annotated[str, AfterValidator(_check_device)]] = Field(default_factory=list)

    @model_validator(mode="after")
    def _needs_trust(self) -> Self:
        asked = [(key,) for key in ("pass_env", "mounts", "host_ipc", "cap_add", "devices") if getattr(self, key)]
        places = [*asked, *(("ulimits", name) for name in _PRIORITY_ULIMITS if self.ulimits.get(name))]
        if places and not self.trusted:
            raise KeyProblem("opens this machine to the image; add trusted = true if you trust it", *places[0])
        return self
