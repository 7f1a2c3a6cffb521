"""Where the server runs: its program, its image, its files and its variables."""

import json
import os
import re
from pathlib import Path

from specconform._base.secrets import is_secret_name
from specconform._recipes.launch import PLACEHOLDER, UNKNOWN, Container, Mount
from specconform.engines.adopt import secrets
from specconform.engines.adopt.server import Reader, Table

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_RELATIVE_FILE = re.compile(
    r"\.\.?/.+|[\w.-]+/(.+/)?(llama-server|python[\d.]*|vllm)|\w[\w./-]*\.(jinja2?|json|ya?ml|py|gguf)"
)
_LABELS = ("--served-model-name", "--alias", "-a")
_GPU_CHOICE = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
# The run fetches the weights, and mounts them where it chooses.
_HUB_SETTINGS = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "HF_HUB_OFFLINE")
_CACHE = re.compile(r"/\.cache(/|$)|huggingface|^/dev/shm$")
_NEED_TRUST = ("host_ipc", "cap_add", "devices")


class Place:
    def __init__(self, reader: Reader, matrix_folder: Path) -> None:
        self.reader, self.launch, self.adopted = reader, reader.launch, reader.adopted
        self.folder = matrix_folder
        self.container = reader.launch.container
        self.in_pod = bool(self.container and self.container.manifest)
        self._used: set[Mount] = set()

    def tables(self, program: list[str]) -> None:
        """Completes the engine's table, and rewrites each path as the run will need it."""
        adopted, container = self.adopted, self.container
        for table, key in (adopted.model, "path"), (adopted.draft, "model"):
            if table.get(key):
                table[key] = self._weights(str(table[key]))
        if adopted.draft.get("args"):
            adopted.draft["args"] = self._arguments(adopted.draft["args"])
        if container and not self.in_pod:  # it would hide the weights that the run fetches and mounts
            hiding = self.reader.flags.take_all(lambda flag: flag.name == "--download-dir")
            adopted.left_out += [flag.typed for flag in hiding]
        start = {"image": container and container.image, "command": self._command(program)}
        rest = {"args": self._arguments(self.reader.flags.words), "env": self._environment(self.reader.env)}
        adopted.draft |= {"env": self._environment(adopted.draft["env"])} if adopted.draft.get("env") else {}
        adopted.engine = start | adopted.engine | rest
        if container and container.manifest:
            adopted.engine["kubernetes"] = self._pod(container, container.manifest)
        elif container:
            adopted.engine["container"] = self._settings(container)

    def _command(self, program: list[str]) -> list[str]:
        launch = self.launch
        if self.container:
            is_default = tuple(program) == self.reader.adapter.image_command and not launch.wrappers
            if is_default and not self.container.has_entry_point:
                return []
        if program and launch.programs and "/" not in program[0] and re.match(r"python|vllm|sglang", program[0]):
            program = [f"{launch.programs}/{program[0]}", *program[1:]]
        if self.container:
            if program and not self.container.has_entry_point:
                self.reader.say("The matrix's command replaces the image's entry point, with any set-up that it does.")
            return list(map(self._from_its_folder, launch.wrappers + program))
        if launch.folder != str(Path.cwd()):
            self.reader.say(
                f"Your server starts in {launch.folder}, and a run's in the folder where you start the run."
            )
        moved = len({launch.folder, str(Path.cwd()), str(self.folder)}) > 1
        return [
            launch.absolute(word) if "/" in word and (moved or word[0] == "~") and self._is_file(word, at) else word
            for at, word in enumerate(launch.wrappers + program)
        ]

    def _is_file(self, word: str, position: int = 1) -> bool:
        return not position or word.startswith(("./", "../", "~/")) or os.path.exists(self.launch.absolute(word))  # noqa: PTH110

    def _weights(self, path: str) -> str:
        launch = self.launch
        on_hub = _HUB_ID.fullmatch(path) and not path.lower().endswith(".gguf")
        if path.startswith("${") or (on_hub and not os.path.exists(launch.host_path(path) or "")):  # noqa: PTH110
            return path
        if not self.container:
            return path if launch.folder == str(self.folder) else launch.absolute(path)
        if (mapped := self._mapped(path)) is None and not self.in_pod:
            where = f"the volume {mount.source}" if (mount := launch.mount_of(path)) else "the image"
            self.reader.say(f"{path} is inside {where}, and a run mounts weights from this machine; edit that path.")
        return mapped or launch.absolute(path)

    def _mapped(self, path: str) -> str | None:
        if (found := self.launch.host_path(path)) and (mount := self.launch.mount_of(path)):
            self._used.add(mount)
            lack = "" if "${" in found or os.path.exists(found) else " It does not exist yet."  # noqa: PTH110
            self.reader.say(f"{path} in the container became {found} on this machine.{lack}")
        return found

    def _arguments(self, words: list[str]) -> list[str]:
        rewritten, flag = [], ""
        for word in words:
            flag = word.partition("=")[0].replace("_", "-") if word.startswith("-") else flag
            rewritten.append(word if flag in _LABELS else self._argument(word))
        return rewritten

    def _argument(self, word: str) -> str:
        """A path may be the whole word, follow `name=`, or stand in JSON."""
        if word.startswith(("{", "[")) or re.match(r"-[\w.-]+=[{\[]", word):
            return re.sub(r'"(/[^"\\]+)"', lambda found: json.dumps(self._path(found[1])), word)
        head, equals, path = word.rpartition("=")
        return word if word.startswith("-") and not equals else f"{head}{equals}{self._path(path)}"

    def _path(self, path: str) -> str:
        launch = self.launch
        if not re.fullmatch(r"[^\s{}]*[/.][^\s{}]*|/.*", path):
            return path
        if self.in_pod:
            return self._from_its_folder(path)
        if not self.container:
            moved = launch.folder != str(Path.cwd()) and self._is_file(path)
            return launch.absolute(path) if moved else path
        if not path.startswith(("/", "./")) and not os.path.exists(launch.host_path(path) or ""):  # noqa: PTH110
            return self._from_its_folder(path)
        return self._mapped(path) or self._from_its_folder(path)

    def _from_its_folder(self, word: str) -> str:
        """A run's container starts in the image's working folder or the template's, and not where a `cd` or -w led."""
        moved = self.container and self.launch.folder != self.container.pod_folder
        return self.launch.absolute(word) if moved and _RELATIVE_FILE.fullmatch(word) else word

    def _environment(self, env: dict[str, str]) -> dict[str, str]:
        kept, adopted = {}, self.adopted
        for name, value in env.items():
            is_secret = is_secret_name(name) or secrets.holds_secret(value, self.reader.reading)
            if self._template_gives(name, value):
                continue
            if name in _GPU_CHOICE or (self.container and not self.in_pod and name in _HUB_SETTINGS):
                adopted.left_out.append(name)
            elif name in self.reader.adapter._cache_variables() and (self.in_pod or not self.container):
                self.reader.say(
                    f"Left out {name}, so that cold_start begins with empty compile caches. "
                    "If your servers start with full ones, set it in env, with keep_compile_cache = true."
                )
            elif self.in_pod and (is_secret or secrets.refers_to_secret(value)):
                self.reader.say(f"Left out {name}: it holds a secret. Set it in the template's env, from a Secret.")
            elif self.container and (is_secret or secrets.refers_to_secret(value)):
                self.reader.say(
                    f"Left out {name}: an untrusted image gets no secret. The run fetches the weights itself."
                )
            elif is_secret and value:
                kept[name] = value if PLACEHOLDER.fullmatch(value) else f"${{{name}}}"
            elif is_secret or UNKNOWN in value or any(map(_is_lacking, PLACEHOLDER.findall(value))):
                self.reader.say(f"Left out {name}: its value is empty, or comes from a command or an unset variable.")
            else:
                kept[name] = value
        return kept

    def _template_gives(self, name: str, value: str) -> bool:
        """A copy would override the manifest's later edits, a cold boot's caches, and what the baseline is spared."""
        withheld = name in _GPU_CHOICE or name.startswith(self.reader.adapter.unsafe_variables)
        return bool(self.container and self.container.pod_env.get(name) == value and not withheld)

    def _pod(self, container: Container, manifest: Path) -> Table:
        self.reader.say(
            f"{manifest} is the pod's template, so its variables, volumes, resources and secrets stay as they are."
        )
        table = {"namespace": container.namespace, "pod": os.path.relpath(manifest.absolute(), self.folder)}
        return {key: value for key, value in (table | {"container": container.name}).items() if value}

    def _settings(self, container: Container) -> Table:
        settings, wanted = dict(container.settings), self.adopted.if_trusted
        wanted |= {key: settings.pop(key) for key in _NEED_TRUST if key in settings}
        for name in settings.get("ulimits", {}).keys() & {"nice", "rtprio"}:
            wanted[f"ulimits.{name}"] = settings["ulimits"].pop(name)
        for name, value in self.adopted.engine["env"].items():
            if value.startswith("/") and (holding := self.launch.mount_of(value)):
                self.reader.say(f"{name} points into the mount of {holding.target}, which the container will lack.")
                self._used.discard(holding)
        for mount in container.mounts:
            if mount in self._used:
                continue
            self.adopted.left_out.append(f"the mount of {mount.target}")
            if mount.source.startswith("/") and not _CACHE.search(mount.target) and not _CACHE.search(mount.source):
                wanted.setdefault("mounts", []).append(str(mount))
        if wanted:
            keys = ", ".join(f"container.{key}" for key in wanted)
            self.reader.say(
                f"Left out {keys}: only a trusted image gets these. To trust it, uncomment them in the matrix."
            )
        return settings


def _is_lacking(name: str) -> bool:
    return not os.environ.get(name) and not is_secret_name(name)
