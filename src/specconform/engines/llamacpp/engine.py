"""llama-server's command line, which has changed its speculative flags twice."""

import functools
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from specconform._base import clock
from specconform._base.folders import Progress
from specconform._downloads import conda
from specconform.engines.engine import Engine, Refusal, Speculation
from specconform.engines.llamacpp import weights
from specconform.engines.llamacpp.client import LlamaCppClient

_QUANTIZER = "llama.cpp ==9222 cpu*"
_DEFAULT_CONTEXT = 2048
_SMALLEST_SLOT = 512
_NGRAM_MATCH = 3  # the engine's default of 12 rarely matches


@dataclass(frozen=True)
class _Dialect:
    renamed: bool  # --spec-draft-n-max and its kin, in place of --draft-max
    types: tuple[str, ...] | None  # the values of --spec-type; None if unknown

    @classmethod
    def of_build(cls, build: int) -> "_Dialect":
        return cls(True, None) if build > 8646 else cls(False, ("ngram-simple",) if build >= 7880 else ())

    @classmethod
    def of_help(cls, text: str) -> "_Dialect":
        types = re.search(r"--spec-type +\[?([\w|,-]+)", text)
        return cls("--spec-draft-n-max" in text, tuple(re.split("[|,]", types[1])) if types else ())


@functools.cache
def _help_of(command: tuple[str, ...]) -> str:
    suspended = clock.suspended()
    try:
        done = subprocess.run([*command, "--help"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except OSError:
        return ""
    except subprocess.TimeoutExpired:
        return "" if clock.suspended() == suspended else _help_of(command)
    return (done.stdout + done.stderr).decode(errors="replace")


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
    speculation_flags = ("--spec-type", "--spec-default", "-md", "--model-draft", "--spec-draft-model")
    api_key_variable = "LLAMA_API_KEY"
    unsafe_variables = ("LLAMA_ARG_",)
    lowers_limits = False

    def check(self) -> None:
        super().check()
        deployment = self.deployment
        if deployment.engine.install and not deployment.engine.install.isdigit():
            raise Refusal('give a build number from conda-forge, such as "9222"', "engines", "install")
        if deployment.memory_share is not None:
            raise Refusal("llama.cpp has no memory share; context and max_sequences size its cache", "", "memory_share")
        if deployment.engine.url:
            return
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
        return [part for files in self.deployment.weights for part in weights.parts_of(weights.location(files))]

    def hub_models(self) -> list[str]:
        return []

    def size_flags(self) -> tuple[str, ...]:
        of_a_drafter = "--draft", "--draft-n", "--draft-max", "--spec-draft-n-max"
        return *of_a_drafter, "--spec-ngram-size-m", "--spec-ngram-simple-size-m"

    def context(self) -> int | None:
        if self.deployment.engine.url:
            return None
        if total := self.number_given("-c", "--ctx-size"):
            return total if self.given("-kvu", "--kv-unified") else total // self._slots()
        return self.deployment.context or _DEFAULT_CONTEXT

    def _slots(self) -> int:
        """Enough for the busiest probe, unless that would cut a context that the user gave too small."""
        total, busiest = self.number_given("-c", "--ctx-size"), self.deployment.busiest
        fitting = min(busiest, max(1, total // _SMALLEST_SLOT)) if total else busiest
        return self.number_given("-np", "--parallel") or self.deployment.max_sequences or fitting

    def flags(self, host: str, port: str) -> list[str]:
        deployment, slots = self.deployment, self._slots()
        options: list[tuple[str, object]] = [
            ("--model -m", weights.location(deployment.model)),
            ("--host", host),
            ("--port", port),
            ("--metrics", True),
            ("--jinja --no-jinja", True),
            ("--parallel -np", slots),
            ("--ctx-size -c", slots * (deployment.context or _DEFAULT_CONTEXT)),  # the total over all slots
            ("--n-gpu-layers -ngl --gpu-layers", self._gpu_layers()),
            ("--split-mode -sm", "row" if deployment.tensor_parallel > 1 else None),
        ]
        if deployment.speculation:
            options += self._speculative(deployment.speculation)
        return [*self.options(options), *deployment.args]

    def _speculative(self, speculation: Speculation) -> list[tuple[str, object]]:
        renamed = self._dialect().renamed
        kind = ("--spec-type", self.methods[speculation.method])
        if speculation.method == "ngram":
            size = "--spec-ngram-simple-size" if renamed else "--spec-ngram-size"
            # The engine drops a draft that is shorter than the match.
            return [kind, (f"{size}-n", min(_NGRAM_MATCH, speculation.k)), (f"{size}-m", speculation.k)]
        options: list[tuple[str, object]] = [kind] if renamed else []
        options.append(("--spec-draft-n-max" if renamed else "--draft-max", speculation.k))
        options.append(("--draft-p-min --spec-draft-p-min", 0))  # any other cut-off makes k vary
        if speculation.drafter:
            options.append(("--model-draft -md --spec-draft-model", weights.location(speculation.drafter)))
            options.append(("--n-gpu-layers-draft -ngld --gpu-layers-draft --spec-draft-ngl", self._gpu_layers()))
        return options

    def _gpu_layers(self) -> int:
        return 999 if self.deployment.device == "gpu" else 0

    def _package(self) -> str:
        return f"llama.cpp =={self.deployment.engine.install} {'cuda' if self.deployment.device == 'gpu' else 'cpu'}*"

    def _dialect(self) -> _Dialect:
        """From --help where the program is at hand, since a build's own version number cannot be trusted."""
        engine = self.deployment.engine
        if engine.launcher_name == "process" and "--model-draft" in (text := _help_of(tuple(self.executable()))):
            return _Dialect.of_help(text)
        build = re.search(r"(\d+)$" if engine.install else r"[:-]b(\d+)\b", engine.install or engine.image or "")
        return _Dialect.of_build(int(build[1])) if build else _Dialect(True, None)

    def _quantizer(self, progress: Progress) -> Path:
        server = shutil.which(next(iter(self.executable()), ""))
        if server and (beside := Path(server).with_name("llama-quantize")).exists():
            return beside
        return conda.install(_QUANTIZER, progress) / "bin" / "llama-quantize"
