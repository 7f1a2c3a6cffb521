"""The base class of an engine adapter, which turns a deployment into a command line."""

import functools
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from specconform._base.folders import Progress
from specconform._base.secrets import is_secret_name, secrets_in_arguments
from specconform._client.control import ControlClient
from specconform._downloads import hub
from specconform._evidence.run import ServerSettings
from specconform._matrix.schema import Device, EngineSettings, Watchdog
from specconform.engines import arguments
from specconform.engines.arguments import Flag
from specconform.engines.client import EngineClient
from specconform.engines.internals import Layout, StateChange

_COMPILE_CACHES = (
    "XDG_CACHE_HOME",
    "CUDA_CACHE_PATH",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "DG_JIT_CACHE_DIR",
    "TVM_FFI_CACHE_DIR",
    "TILELANG_CACHE_DIR",
    # These default to a folder under HOME or TMPDIR.
    "TORCH_EXTENSIONS_DIR",
    "CUTE_DSL_CACHE_DIR",
    "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR",
    "HUMMING_CACHE_DIR",
    "MINFER_FMHA_CACHE_DIR",
    "FLYDSL_RUNTIME_CACHE_DIR",
)
_HOME_CACHE = re.compile(r"/root|.*/\.(triton|nv|cache(/(?!huggingface|llama\.cpp|modelscope)[^/]+)?)")
_ADDRESS = ("--port", "--host")


@dataclass(frozen=True)
class Weights:
    source: Path | str  # a local file or folder, or an id on the model hub
    revision: str | None = None
    quant: str | None = None
    _method: str | None = None  # of a drafter, which may share a repository and a quant with its target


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
    _largest_k: int = 0  # of the group, so that both arms can be sized alike
    _limits_cost: bool = False  # whether a limit compares the memory of the two arms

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
    # Matches the word of a `command` after which the server's own flags begin. Those before it are a wrapper's.
    _program: ClassVar[str | None] = None
    _uses_argparse: ClassVar[bool] = False  # and so takes abbreviated flags, and `--config FILE` in YAML
    _key_flags: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # a setting of the deployment -> the flags that it sets
    # Only `args` may override these: the model, and the shape of a draft.
    _args_only: ClassVar[tuple[str, ...]] = ()
    # The spellings of each flag that the client's `shaping_arguments` look for, with the one that they match first.
    _shaping_flags: ClassVar[tuple[tuple[str, ...], ...]] = ()
    _file_flags: ClassVar[tuple[str, ...]] = ("--config",)  # which name a file that we read too

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment

    @abstractmethod
    def flags(self, host: str, port: str) -> list[str]:
        """All that follows the executable, the user's `args` included."""

    def command(self, host: str, port: str) -> list[str]:
        return [*self.executable(), *self.flags(host, port)]

    def _client(self, control: ControlClient) -> EngineClient:
        speculation = self.deployment.speculation
        client = self.client(control, speculation.k if speculation else 0)
        settled = [f"{names[0]} {flag.value}" for names in self._shaping_flags if (flag := self._find(*names))]
        client._shape = client.shape(settled if self._shaping_flags else self.deployment.args)
        return client

    def _max_sequences(self) -> int | None:
        """The requests that it runs at once, if the matrix says."""
        return self.number_given(*self._key_flags.get("max_sequences", ())) or self.deployment.max_sequences

    def _layout(self, settings: ServerSettings, log: str) -> Layout:
        return Layout(settings.max_sequences or self._max_sequences(), settings.kv_tokens)

    def _state_changes(self, settings: ServerSettings) -> Iterator[StateChange]:
        """Those that the flags enable, the mildest first."""
        return iter(())

    def check(self) -> None:
        """Raise Refusal for what the engine lacks. Needs no network and starts no server."""
        speculation = self.deployment.speculation
        if speculation and speculation.method not in self.methods:
            known = ", ".join(self.methods)
            raise Refusal(f"{self.title} has no method {speculation.method}; it has {known}", "drafts", "method")
        self._check_config_flag()
        if self.given(*_ADDRESS):
            raise Refusal("leave out --host and --port: the run picks a free port on loopback")
        if self.deployment.device == "gpu" and "CUDA_VISIBLE_DEVICES" in self.deployment.env:
            raise Refusal("the run hands out GPUs; set CUDA_VISIBLE_DEVICES for the run itself to limit it", "", "env")
        if not speculation and (flag := self._find(*self.speculation_flags)):
            raise self._refusal(flag, f"the baseline would speculate too, because of {flag}; move that to a draft")
        if (flag := self._find(*self.size_flags())) and not flag.in_file and flag.key != "env":
            raise self._refusal(flag, f"leave out {flag}: k sets it, and names the case")
        untrusted = self.deployment.engine.launcher_name == "docker" and not self.deployment.engine.container.trusted
        if untrusted and (flag := next(iter(self._secrets_in_files()), None)):
            raise Refusal(f"{flag} is a secret, which an untrusted image does not get; set container.trusted = true")

    def _check_config_flag(self) -> None:
        written = [word for word in (*self._command_words(), *self.deployment.args) if word.startswith("--conf")]
        configs = [word for word in written if self._uses_argparse and "--config".startswith(word.partition("=")[0])]
        if len(configs) > 1:
            raise Refusal(f"{self.title} takes one --config, and this server would get {len(configs)}")
        if configs and configs != ["--config"]:
            raise Refusal(f"{self.title} ignores {configs[0]}; write --config and the file as two arguments")

    def _refusal(self, flag: Flag, message: str) -> Refusal:
        # The baseline is checked first, so what is left to refuse comes from the draft.
        return Refusal(message, "drafts" if self.deployment.speculation and flag.key != "command" else "", flag.key)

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
        return self.value_given("--api-key") or {**inherited, **self._variables()}.get(self.api_key_variable or "")

    def _secrets(self) -> list[str]:
        """What must be masked, beyond the matrix's own secrets. A replay asks too, so this must start no program."""
        keys = (flag for flag in self._written if self._matches(flag, ["--api-key"]))
        in_script = secrets_in_arguments(arguments.words_of(self.deployment.engine.command or ()))
        return [*(flag.value for flag in (*keys, *self._secrets_in_files()) if flag.value), *in_script]

    def _secrets_in_files(self) -> list[Flag]:
        return [flag for flag in self._written if flag.in_file and is_secret_name(flag.written) and not flag.is_off]

    def _notes(self) -> Iterator[str]:
        """What the user wrote that will not take effect, or could not be checked."""
        for flag in filter(self._is_overridden, self._written):
            yield f"{flag} is overridden by a flag that the run adds"
        if not self.deployment.engine.keep_compile_cache and self.deployment.engine.launcher_name != "attached":
            yield from self._kept_caches()
        if (config := self._config_name()) and not self._on_host(config) and not any(self._missing()):
            yield (
                f"{config} is not on this machine, so it was not checked for speculation; "
                "if it sets several GPUs, give tensor_parallel too"
            )
        elif config and self.deployment.engine.launcher_name == "kubernetes":
            yield f"{config} was checked as this machine has it, and the pod reads its own, which may differ"

    def _kept_caches(self) -> Iterator[str]:
        engine = self.deployment.engine
        mounted = [Path(mount.split(":")[1]) for mount in engine.container.mounts]
        places = {name: value for name, value in self._variables().items() if name in self._cache_variables()}
        if engine.launcher_name == "docker":  # what is in no mount ends with the container
            places = {name: value for name, value in places.items() if any(map(Path(value).is_relative_to, mounted))}
            places |= {f"the mount of {path}": "" for path in mounted if _HOME_CACHE.fullmatch(str(path))}
        for name in places:
            yield f"{name} may keep compiled kernels from one boot to the next, so cold_start may time a warm start"

    @classmethod
    def _cache_variables(cls) -> set[str]:
        """Less XDG_CACHE_HOME, which also places the hub's cache, and which each of the others overrides."""
        return {*_COMPILE_CACHES, *cls.compile_caches} - {"XDG_CACHE_HOME"}

    def _setup_problem(self, log: str) -> str | None:
        """Why a failed boot says nothing against the engine, if the end of its log shows that."""
        ours = {word for word in self.flags("host", "port") if arguments.is_flag(word)} - {*self.deployment.args}
        for said, named in arguments.rejections(log):
            if rejected := ", ".join(sorted(ours & named)):
                advice = f"use {self.title} {self._tested_span()}" if self.tested_versions else "use another build"
                return f"this {self.title} rejects {rejected}, which the run adds ({said}); {advice}"
        return None

    def _missing(self) -> Iterator[Refusal]:
        """The files named in flags that this machine lacks."""
        name = self._config_name()
        if name and self.deployment.engine.launcher_name == "process" and not self._on_host(name):
            yield Refusal(f"the config file {name} does not exist")

    def version_note(self, version: str) -> str | None:
        if not self.tested_versions:
            return None
        oldest, newest = self.tested_versions
        number = version_number(version)
        if number and number >= oldest and number[: len(newest)] <= newest:
            return None
        span = self._tested_span()
        return f"{self.title} {version} is outside the versions that this release was checked against ({span})"

    def _tested_span(self) -> str:
        return " to ".join(".".join(map(str, end)) for end in self.tested_versions or ())

    def image_version(self) -> tuple[int, ...] | None:
        name = (self.deployment.engine.image or "").partition("@")[0].rpartition("/")[2]
        return version_number(name.partition(":")[2])

    def given(self, *names: str) -> bool:
        """Whether the user has set a flag, in one of these spellings."""
        return self._find(*names) is not None

    def value_given(self, *names: str) -> str | None:
        return flag.value if (flag := self._find(*names)) else None

    def number_given(self, *names: str) -> int | None:
        value = self.value_given(*names) or ""
        return int(value) if value.isdigit() and int(value) else None

    def args_without(self, *names: str) -> list[str]:
        """The user's `args`, less a flag that takes one value."""
        kept, args = [], iter(self.deployment.args)
        for argument in args:
            if not any(self._matches(flag, names) for flag in arguments.flags_in([argument], "args")):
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

    def _find(self, *names: str) -> Flag | None:
        """The user's setting that takes effect."""
        matching = (flag for flag in reversed(self._written) if self._matches(flag, names))
        return next((flag for flag in matching if self._is_read(flag) and not self._is_overridden(flag)), None)

    def _is_read(self, flag: Flag) -> bool:
        return True

    def _matches(self, flag: Flag, names: Iterable[str]) -> bool:
        return flag.is_one_of(names, abbreviated=self._uses_argparse)

    def _is_overridden(self, flag: Flag) -> bool:
        """Only `args` come after our flags. Of the rest, a variable also yields to k, and a config file to each key."""
        names = [] if flag.in_args else [*_ADDRESS, *self._args_only]
        if flag.key == "env" and self.deployment.speculation:
            names += self._key_flags.get("speculation", ())
        if flag.in_file:
            deployment = self.deployment
            keys = vars(deployment) | {"revision": deployment.model.revision}
            keys["tensor_parallel"] = deployment.tensor_parallel > 1
            names += [name for key, spellings in self._key_flags.items() if keys[key] for name in spellings]
        return self._matches(flag, names)

    @functools.cached_property
    def _written(self) -> list[Flag]:
        """In the order in which the engine applies them, so that the last wins."""
        before = [*self._file_settings(), *self._variable_settings(), *self._command_flags()]
        before = [flag for flag in before if not (flag.is_off and self._matches(flag, self.speculation_flags))]
        return [*before, *arguments.flags_in(self.deployment.args, "args")]

    def _command_words(self) -> list[str]:
        """What `command` gives to the server itself, if we can tell."""
        words = arguments.words_of(self.deployment.engine.command or ())
        programs = (at for at, word in enumerate(words) if self._program and re.fullmatch(self._program, word))
        return words[next(programs, len(words)) + 1 :]

    def _command_flags(self) -> list[Flag]:
        if words := self._command_words():
            return list(arguments.flags_in(words, "command"))
        # A script of the user's own. Most of its flags could mean anything, but these it must pass on.
        flags = arguments.flags_in(arguments.words_of(self.deployment.engine.command or ()), "command")
        named = (flag for flag in flags if flag.written.startswith("--") or len(flag.written) > 2)
        return [flag for flag in named if self._matches(flag, self.speculation_flags)]

    def _variables(self) -> dict[str, str]:
        engine = self.deployment.engine
        passed = {name: os.environ[name] for name in engine.container.pass_env if name in os.environ}
        return passed | dict(self.deployment.env) | arguments.assignments_in(arguments.words_of(engine.command or ()))

    def _variable_settings(self) -> Iterable[Flag]:
        return ()

    def _file_settings(self) -> Iterable[Flag]:
        path = self._on_host(name) if (name := self._config_name()) else None
        return arguments.read_yaml(path) if path else ()

    def _config_name(self) -> str | None:
        flags = arguments.flags_in([*self._command_words(), *self.deployment.args], "args")
        return next((flag.value for flag in flags if self._uses_argparse and flag.written == "--config"), None)

    def _on_host(self, name: str) -> Path | None:
        """The file that the server knows by this name, unless only its container or pod has it."""
        return arguments.on_host(name, self.deployment.engine.container.mounts)


def version_number(text: str) -> tuple[int, ...] | None:
    found = re.match(r"v?(\d+\.\d+(?:\.\d+)?)", text)
    return tuple(map(int, found[1].split("."))) if found else None
