"""llama-server's command line."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar

from specconform._base.folders import Progress, cache
from specconform._base.text import read_text
from specconform._downloads import conda
from specconform._evidence.run import ServerSettings
from specconform.engines.arguments import MAX_FILE_BYTES, Flag
from specconform.engines.engine import Engine, Refusal, Speculation, Weights
from specconform.engines.internals import Layout, StateChange
from specconform.engines.llamacpp import options, state_routes, weights
from specconform.engines.llamacpp.client import LlamaCppClient
from specconform.engines.llamacpp.dialect import CONFIG_FILE_LINE, Dialect, help_of
from specconform.engines.llamacpp.options import CONTEXT, DRAFTER, SLOTS

_QUANTIZER = "llama.cpp ==9222 cpu*"
_DEFAULT_CONTEXT = 2048
_DEFAULT_BATCH = 2048
_DEFAULT_MICRO_BATCH = 512
_LONGEST_IDLE = 30  # seconds that a run waits, several times, for the server to fall asleep
_AUTO_SLOTS = 4
_NGRAM_MATCH = 3  # the engine's default of 12 rarely matches
_CONFIG_FILE = "llama.cpp/config.ini"
_LAST_WITHOUT_CONFIG = 9222


class LlamaCppEngine(Engine):
    title = "llama.cpp"
    client = LlamaCppClient
    methods: ClassVar = {
        "eagle3": "draft-eagle3",
        "mtp": "draft-mtp",
        "dflash": "draft-dflash",
        "dspark": "draft-dspark",
        "draft": "draft-simple",
        "ngram": "ngram-simple",
    }
    speculation_flags = ("--spec-type", *DRAFTER, *options.DRAFTER_REPO, *options.SPECULATIVE_PRESETS)
    api_key_variable = "LLAMA_API_KEY"
    unsafe_variables = ("LLAMA_ARG_",)
    lowers_limits = False
    _program = r"(.*/)?llama-server[\w.-]*"
    _key_flags: ClassVar = {"context": CONTEXT, "max_sequences": SLOTS, "speculation": options.SIZES}
    _args_only = ("--model", "-m", *options.CUT_OFF)
    _shaping_flags = (options.CUT_OFF,)
    _file_flags = ("--api-key-file",)

    def check(self) -> None:
        super().check()
        deployment = self.deployment
        if deployment.engine.install and not deployment.engine.install.isdigit():
            raise Refusal('give a build number from conda-forge, such as "9222"', "engines", "install")
        if deployment.memory_share is not None:
            raise Refusal("llama.cpp has no memory share; context and max_sequences size its cache", "", "memory_share")
        if deployment.engine.url:
            return
        if preset := next((flag for flag in self._written if options.MODEL_PRESET.fullmatch(flag.written)), None):
            raise self._refusal(preset, f"leave out {preset}: it chooses a model of its own, in place of the matrix's")
        for table, files in zip(("models", "drafts"), deployment.weights, strict=False):
            weights.check(files, table)
        if deployment.speculation and deployment.speculation.method != "draft":
            method, types = deployment.speculation.method, self._dialect().types
            if types is not None and self.methods[method] not in types:
                raise Refusal(f"this build of llama.cpp has no method {method}", "drafts", "method")

    def executable(self) -> list[str]:
        if self.deployment.engine.install:
            return [str(conda.prefix_of(self._package()) / "bin" / "llama-server")]
        return super().executable()

    def prepare(self, progress: Progress) -> None:
        if self.deployment.engine.install:
            conda.install(self._package(), progress)
        for files in self.deployment.weights:
            weights.provide(files, lambda: self._quantizer(progress), progress)

    def files(self) -> list[Path]:
        models = filter(None, (self.deployment.model, self._drafter()))
        return [part for files in models for part in weights.parts_of(weights.location(files))]

    def hub_models(self) -> list[str]:
        return []

    def environment(self) -> dict[str, str]:
        hidden = {"XDG_CONFIG_HOME": str(cache("no-config"))} if self._inherited_config() else {}
        return hidden | super().environment()

    def size_flags(self) -> tuple[str, ...]:
        return options.SIZES

    def gpu_count(self) -> int:
        """Enough for each card that a flag names. They are numbered from 0 among those that the server is given."""
        devices = (
            self.value_given("--device", "-dev"),
            self.value_given("--spec-draft-device", "--device-draft", "-devd"),
        )
        indices = re.findall(r"(?:CUDA|Vulkan)(\d+)", ",".join(filter(None, devices)))
        shares = re.findall(r"[\d.]+", self.value_given("--tensor-split", "-ts") or "")
        highest = max([*map(int, indices), self.number_given("--main-gpu", "-mg") or 0])
        return max(self.deployment.tensor_parallel, len(shares), highest + 1)

    def api_key(self) -> str | None:
        given = super().api_key() or ""
        keys = given.split(",") if "," in given and self._dialect().lists_keys else [given]
        return next(filter(None, [*keys, *(flag.value for flag in self._keys_in_file())]), None)

    def _keys_in_file(self) -> Iterator[Flag]:
        names = (flag.value or "" for flag in self._written if self._matches(flag, ["--api-key-file"]))
        for path in filter(None, map(self._on_host, names)):
            for line in read_text(path, MAX_FILE_BYTES).splitlines():
                if line.strip() and not line.startswith("#"):
                    yield Flag("--api-key", line, "args", str(path), in_file=True)

    def _secrets_in_files(self) -> list[Flag]:
        return [*super()._secrets_in_files(), *self._keys_in_file()]

    def _secrets(self) -> list[str]:
        variables = self.deployment.engine.api_key_env or "", "LLAMA_API_KEY"
        lists = *super()._secrets(), *(os.environ.get(name, "") for name in variables)
        return [key for keys in lists for key in (keys, *keys.split(","))]

    def _missing(self) -> Iterator[Refusal]:
        if (
            (name := self.value_given("--api-key-file"))
            and not self.deployment.engine.api_key_env
            and not self.api_key()
        ):
            yield Refusal(f"no API key can be read from {name}; put one in a variable, and name it in api_key_env")

    def _notes(self) -> Iterator[str]:
        yield from super()._notes()
        if path := self._inherited_config():
            yield f"{path} is not read; to serve with it, set XDG_CONFIG_HOME in env"
        if flag := self._find("--models-preset", "--models-dir"):
            yield f"{flag} has no effect, since the server is given one model; copy that model's settings into args"
        deployment = self.deployment
        if deployment._limits_cost and deployment.device == "cpu" and self.value_given("--cache-ram", "-cram") != "0":
            yield (
                "max_over_baseline also counts the prompt cache, which grows with each arm's own traffic; "
                "to judge speculation alone, give --cache-ram 0 in args"
            )

    def context(self) -> int | None:
        if self.deployment.engine.url:
            return None
        if self.given("--kv-unified-per-slot"):
            return self.number_given("--kv-unified-per-slot")
        if not self.given(*CONTEXT):
            return self.deployment.context or _DEFAULT_CONTEXT
        total, slots = self.number_given(*CONTEXT), self._slots()
        unified = (flag := self._find("--kv-unified", "-kvu")) and not flag.is_off
        return total // slots if total and slots and not unified else total

    def _layout(self, settings: ServerSettings, log: str) -> Layout:
        flag = self._find("--kv-unified", "-kvu", "--no-kv-unified", "-no-kvu")
        unified = not (flag.is_off or "-no-" in flag.written) if flag else self._slots() is None
        shared = unified and (settings.max_sequences or 1) > 1
        own_size = (self._slots() or _AUTO_SLOTS) * (self.deployment.context or _DEFAULT_CONTEXT)
        total = self.number_given(*CONTEXT) if self._sizes_own_cache() else own_size
        batch = self.number_given("--batch-size", "-b") or self._batch_size() or _DEFAULT_BATCH
        micro_batch = min(batch, self.number_given("--ubatch-size", "-ub") or _DEFAULT_MICRO_BATCH)
        return Layout(
            max_sequences=settings.max_sequences,
            kv_tokens=max(total or 0, settings.context) if shared else None,
            private_kv=not shared,
            preempts=False,
            prefill_chunks=tuple(sorted({micro_batch, batch})),
        )

    def _state_changes(self, settings: ServerSettings) -> Iterator[StateChange]:
        slots = settings.max_sequences or 1
        if folder := self.value_given("--slot-save-path"):
            yield StateChange("reset", partial(state_routes.erase_slots, slots))
            restore = partial(state_routes.restore_slots, slots, lambda name: self._on_host(f"{folder}/{name}"))
            yield StateChange("restore", restore)
        if idle := self.number_given("--sleep-idle-seconds"):
            slow = f"it comes after {idle} s; to test it, give --sleep-idle-seconds {_LONGEST_IDLE} or less"
            yield StateChange("sleep", partial(state_routes.wait_for_sleep, idle), slow * (idle > _LONGEST_IDLE))

    def _slots(self) -> int | None:
        """None leaves them to the engine, whose slots then share the whole context; a number would split it."""
        if self.given(*SLOTS):
            return self.number_given(*SLOTS)
        return self.deployment.max_sequences or (None if self._sizes_own_cache() else self.deployment.busiest)

    def _sizes_own_cache(self) -> bool:
        return self.given(*CONTEXT, "--kv-unified-per-slot")

    def _batch_size(self) -> int | None:
        """A batch must hold a whole draft for each slot. With slots of the user's own, a crash is theirs to see."""
        deployment = self.deployment
        ours = not (self.given(*SLOTS) or deployment.max_sequences or self._sizes_own_cache())
        needed = deployment.busiest * (deployment._largest_k + 1)
        return needed if ours and needed > _DEFAULT_BATCH else None

    def flags(self, host: str, port: str) -> list[str]:
        deployment, slots = self.deployment, self._slots()
        total = (slots or _AUTO_SLOTS) * (deployment.context or _DEFAULT_CONTEXT)
        wanted: list[tuple[str, object]] = [
            ("--model -m", weights.location(deployment.model)),
            ("--host", host),
            ("--port", port),
            ("--metrics", True),
            ("--jinja --no-jinja", True),
            (" ".join(SLOTS), slots),
            (" ".join(CONTEXT), None if self._sizes_own_cache() else total),
            ("--batch-size -b", self._batch_size()),
            ("--n-gpu-layers -ngl --gpu-layers", self._gpu_layers()),
            ("--split-mode -sm", self._split_mode()),
        ]
        if deployment.speculation:
            wanted += self._speculative(deployment.speculation)
        return [*self.options(wanted), *deployment.args]

    def _split_mode(self) -> str | None:
        """Never row: --help still lists it, but CUDA has dropped it."""
        if self.deployment.tensor_parallel == 1:
            return None
        return "tensor" if self.deployment.device == "gpu" and self._dialect().splits_tensors else "layer"

    def _setup_problem(self, log: str) -> str | None:
        found = re.search(r"SPLIT_MODE_TENSOR (not implemented|requires|needs).*", log)
        if found and not self.given("--split-mode", "-sm"):
            return (
                f"tensor_parallel chose --split-mode tensor, which failed ({found[0]}); give --split-mode layer in args"
            )
        return super()._setup_problem(log)

    def _speculative(self, speculation: Speculation) -> list[tuple[str, object]]:
        renamed = self._dialect().renamed
        kind = ("--spec-type", self.methods[speculation.method])
        if speculation.method == "ngram":
            size = "--spec-ngram-simple-size" if renamed else "--spec-ngram-size"
            # The engine drops a draft that is shorter than the match.
            return [kind, (f"{size}-n", min(_NGRAM_MATCH, speculation.k)), (f"{size}-m", speculation.k)]
        wanted: list[tuple[str, object]] = [kind] if renamed else []
        wanted.append(("--spec-draft-n-max" if renamed else "--draft-max", speculation.k))
        wanted.append(("--draft-p-min --spec-draft-p-min", 0))  # any other cut-off makes k vary
        if drafter := self._drafter():
            wanted.append((" ".join(DRAFTER), weights.location(drafter)))
            wanted.append(("--n-gpu-layers-draft -ngld --gpu-layers-draft --spec-draft-ngl", self._gpu_layers()))
        return wanted

    def _drafter(self) -> Weights | None:
        if not (speculation := self.deployment.speculation):
            return None
        return speculation.drafter or (
            weights.mtp_head_of(self.deployment.model) if speculation.method == "mtp" else None
        )

    def _variable_settings(self) -> Iterable[Flag]:
        return options.flags_of_variables(self._variables())

    def _file_settings(self) -> Iterable[Flag]:
        image, home = self.deployment.engine.image, self._variables().get("XDG_CONFIG_HOME")
        for folder in filter(None, ("/etc", home or (image and "/root/.config"))):
            path = self._on_host(name := f"{folder}/{_CONFIG_FILE}")
            if path and not (image and path == Path(name)):  # a container sees this host's file only through a mount
                yield from options.read_ini(path)

    def _is_read(self, flag: Flag) -> bool:
        """No build up to 9222 reads a config file. A program that is at hand says whether it does."""
        if not flag.in_file:
            return True
        if self.deployment.engine.image:
            return (build := self._build()) is None or build > _LAST_WITHOUT_CONFIG
        return bool(CONFIG_FILE_LINE.search(self._help()))

    def _inherited_config(self) -> Path | None:
        """Like an inherited variable, it would change both arms without showing anywhere."""
        if self.deployment.engine.launcher_name != "process" or "XDG_CONFIG_HOME" in (given := self._variables()):
            return None
        home = os.environ.get("XDG_CONFIG_HOME") or Path(given.get("HOME") or Path.home(), ".config")
        return self._on_host(f"{home}/{_CONFIG_FILE}")

    def _gpu_layers(self) -> int:
        return 999 if self.deployment.device == "gpu" else 0

    def _package(self) -> str:
        return f"llama.cpp =={self.deployment.engine.install} {'cuda' if self.deployment.device == 'gpu' else 'cpu'}*"

    def _help(self) -> str:
        if self.deployment.engine.launcher_name != "process":
            return ""
        return help_of(tuple(self.executable()), self.environment().get("XDG_CONFIG_HOME"))

    def _dialect(self) -> Dialect:
        """From --help where the program is at hand, since a build's own version number cannot be trusted."""
        if "--model-draft" in (text := self._help()):
            return Dialect.of_help(text)
        return Dialect() if (build := self._build()) is None else Dialect.of_build(build)

    def _build(self) -> int | None:
        engine = self.deployment.engine
        build = re.search(r"(\d+)$" if engine.install else r"[:-]b(\d+)\b", engine.install or engine.image or "")
        return int(build[1]) if build else None

    def _quantizer(self, progress: Progress) -> Path:
        server = shutil.which(next(iter(self.executable()), ""))
        if server and (beside := Path(server).with_name("llama-quantize")).exists():
            return beside
        return conda.install(_QUANTIZER, progress) / "bin" / "llama-quantize"
