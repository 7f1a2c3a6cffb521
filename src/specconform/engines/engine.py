"""The base class of an engine adapter, which turns a deployment into a command line."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from specconform._base.folders import Progress
from specconform._downloads import hub
from specconform._matrix.schema import Device, EngineSettings, Watchdog
from specconform.engines.client import EngineClient

_COMPILE_CACHES = (
    "XDG_CACHE_HOME",
    "CUDA_CACHE_PATH",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "DG_JIT_CACHE_DIR",
    "TVM_FFI_CACHE_DIR",
    "TILELANG_CACHE_DIR",
)


@dataclass(frozen=True)
class Weights:
    source: Path | str  # a local file or folder, or an id on the model hub
    revision: str | None = None
    quant: str | None = None


@dataclass(frozen=True)
class Speculation:
    method: str
    k: int
    drafter: Weights | None


@dataclass(frozen=True)
class Deployment:
    """One server, in terms that fit every engine."""

    engine: EngineSettings
    device: Device
    model: Weights
    speculation: Speculation | None
    args: tuple[str, ...]
    env: Mapping[str, str]
    context: int | None
    max_sequences: int | None
    tensor_parallel: int
    memory_share: float | None
    busiest: int  # the highest concurrency that the run may send
    watchdog: Watchdog = field(default_factory=Watchdog)

    @property
    def weights(self) -> list[Weights]:
        return [self.model, *([self.speculation.drafter] if self.speculation and self.speculation.drafter else [])]


class Refusal(Exception):
    """The engine cannot do what one key of the matrix asks."""

    def __init__(self, message: str, table: str = "", key: str = "args") -> None:
        super().__init__(message)
        self.table, self.key = table, key


class Engine(ABC):
    """How one engine is started. Register a subclass in the entry-point group `specconform.engines`."""

    title: ClassVar[str]
    client: ClassVar[type[EngineClient]]
    methods: ClassVar[Mapping[str, str]]  # our name for a method -> the engine's
    speculation_flags: ClassVar[tuple[str, ...]] = ()  # any of these turns it on
    api_key_variable: ClassVar[str | None] = None
    compile_caches: ClassVar[tuple[str, ...]] = ()
    # Inherited variables that would change a server without showing in its command line.
    unsafe_variables: ClassVar[tuple[str, ...]] = ()
    # What goes before the flags in the maker's image, whose entry point may be the server itself.
    image_command: ClassVar[tuple[str, ...]] = ()
    # Whether speculation can lower the context or the sequence limit, so that the baseline must be told to follow.
    lowers_limits: ClassVar[bool] = True
    tested_versions: ClassVar[tuple[tuple[int, ...], tuple[int, ...]] | None] = None

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment

    @abstractmethod
    def flags(self, host: str, port: str) -> list[str]:
        """All that follows the executable, the user's `args` included."""

    def command(self, host: str, port: str) -> list[str]:
        return [*self.executable(), *self.flags(host, port)]

    def check(self) -> None:
        """Raise Refusal for what the engine lacks. Needs no network and starts no server."""
        speculation = self.deployment.speculation
        if speculation and speculation.method not in self.methods:
            known = ", ".join(self.methods)
            raise Refusal(f"{self.title} has no method {speculation.method}; it has {known}", "drafts", "method")
        if self.given("--port", "--host"):
            raise Refusal("leave out --host and --port: the run picks a free port on loopback")
        if self.deployment.device == "gpu" and "CUDA_VISIBLE_DEVICES" in self.deployment.env:
            raise Refusal("the run hands out GPUs; set CUDA_VISIBLE_DEVICES for the run itself to limit it", "", "env")
        if not speculation and self.given(*self.speculation_flags):
            raise Refusal("the baseline would speculate too; move these flags to a draft")
        if flag := next(filter(self.given, self.size_flags()), None):
            raise Refusal(f"leave out {flag}: k sets it, and names the case")

    def size_flags(self) -> tuple[str, ...]:
        """The engine's own ways to set k."""
        return ()

    def gpu_count(self) -> int:
        return self.deployment.tensor_parallel

    def context(self) -> int | None:
        """The tokens that one request may hold, if the command line says."""
        return self.deployment.context

    def executable(self) -> list[str]:
        engine = self.deployment.engine
        if engine.install:
            cause = f"{self.title} cannot be installed this way; give an image or a command"
            raise Refusal(cause, "engines", "install")
        return list(engine.command or self.image_command)

    def prepare(self, progress: Progress) -> None:
        """Fetch all that the server needs, so that its boot deadline covers no download."""
        for weights in self.deployment.weights:
            if isinstance(weights.source, str):
                hub.download_checkpoint(weights.source, weights.revision, progress)

    def files(self) -> list[Path]:
        """The local files and folders that the server reads."""
        return [weights.source for weights in self.deployment.weights if isinstance(weights.source, Path)]

    def hub_models(self) -> list[str]:
        """The models that the server reads from the hub's cache."""
        return [weights.source for weights in self.deployment.weights if isinstance(weights.source, str)]

    def environment(self) -> dict[str, str]:
        return dict(self.deployment.env)

    def caches_in(self, folder: Path) -> dict[str, str]:
        return {name: str(folder / name.lower()) for name in (*_COMPILE_CACHES, *self.compile_caches)}

    def api_key(self) -> str | None:
        if variable := self.deployment.engine.api_key_env:
            return os.environ.get(variable)
        inherited = os.environ if self.deployment.engine.launcher_name == "process" else {}
        return self.value_given("--api-key") or {**inherited, **self.deployment.env}.get(self.api_key_variable or "")

    def version_note(self, version: str) -> str | None:
        if not self.tested_versions:
            return None
        oldest, newest = self.tested_versions
        number = version_number(version)
        if number and number >= oldest and number[: len(newest)] <= newest:
            return None
        span = " to ".join(".".join(map(str, end)) for end in self.tested_versions)
        return f"{self.title} {version} is outside the versions that this release was checked against ({span})"

    def image_version(self) -> tuple[int, ...] | None:
        name = (self.deployment.engine.image or "").partition("@")[0].rpartition("/")[2]
        return version_number(name.partition(":")[2])

    def given(self, *names: str) -> bool:
        """Whether the user's `args` hold one of these spellings of a flag."""
        return any(_flag_name(argument) in names for argument in self.deployment.args)

    def value_given(self, *names: str) -> str | None:
        args = self.deployment.args
        for index in reversed(range(len(args))):
            if _flag_name(args[index]) in names:
                return args[index].partition("=")[2] or next(iter(args[index + 1 :]), None)
        return None

    def number_given(self, *names: str) -> int | None:
        value = self.value_given(*names) or ""
        return int(value) if value.isdigit() and int(value) else None

    def args_without(self, *names: str) -> list[str]:
        """The user's `args`, less a flag that takes one value."""
        kept, args = [], iter(self.deployment.args)
        for argument in args:
            if _flag_name(argument) not in names:
                kept.append(argument)
            elif "=" not in argument:
                next(args, None)
        return kept

    def options(self, options: Iterable[tuple[str, object]]) -> list[str]:
        """Flags with values. A name may list other spellings after it; the user's own setting of any of them wins."""
        flags = []
        for names, value in options:
            if value is not None and not self.given(*names.split()):
                flags += [names.split()[0]] if value is True else [names.split()[0], str(value)]
        return flags


def _flag_name(argument: str) -> str:
    return argument.partition("=")[0].replace("_", "-")


def version_number(text: str) -> tuple[int, ...] | None:
    found = re.match(r"v?(\d+\.\d+(?:\.\d+)?)", text)
    return tuple(map(int, found[1].split("."))) if found else None
