"""Finds the host's files and the hub's repositories that `args` name, such as a chat template or a tokenizer."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from specconform._base.secrets import is_secret_name
from specconform.launchers.docker import private

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_FILE_SUFFIX = re.compile(r"\.(gguf|bin|pt|safetensors|model|json|ya?ml|jinja2?|txt|py)$", re.IGNORECASE)
_TAKES_WEIGHTS = re.compile(r"(lora-modules|lora-paths|[.-]model|-model-path)$")
_TAKES_SETTINGS = re.compile(r"tokenizer(-path)?$|config-path$")
# What follows these is a label, or a place that the server writes to.
_NOT_READ = re.compile(r"served-model-name|alias|log-?file|log-dir|output|save|dump|download")
_MODEL_FILES = ("tokenizer*", "adapter_config.json", "generation_config.json", "*.safetensors", "pytorch_model*.bin")
_CONTAINERS_OWN = (Path("/proc"), Path("/sys"), Path("/dev"))


@dataclass
class Named:
    files: dict[Path, Path] = field(default_factory=dict)  # on the host, by where the container will look
    repositories: dict[str, bool] = field(default_factory=dict)  # whether their weights are needed too
    folders_left_out: list[Path] = field(default_factory=list)
    secrets: list[Path] = field(default_factory=list)  # files that would show in the container, and hold one


def named_in(args: Sequence[str], workdir: Path = Path("/"), mounted: Sequence[Path] = ()) -> Named:
    """A path that the host lacks is the image's own. So is one under `mounted`, the targets of `container.mounts`."""
    named, waiting = Named(), list(_pairs(args))
    while waiting:
        flag, value = waiting.pop(0)
        target = Path(os.path.normpath(workdir / value))
        if _NOT_READ.search(flag) or any(map(target.is_relative_to, (*mounted, *_CONTAINERS_OWN))):
            continue
        if os.path.exists(value):  # noqa: PTH110 (Path.exists raises on text that is too long for a name)
            if target not in named.files and _is_meant_as_path(flag, value):
                waiting += _add(named, flag, Path(value).absolute(), target)
        elif _HUB_ID.fullmatch(value) and not _FILE_SUFFIX.search(value):
            if _TAKES_WEIGHTS.search(flag):
                named.repositories[value] = True
            elif _TAKES_SETTINGS.search(flag):
                named.repositories.setdefault(value, False)
    return named


def _add(named: Named, flag: str, path: Path, target: Path) -> list[tuple[str, str]]:
    """Returns the settings in it, which may name further files."""
    if path.is_dir() and not _is_model_folder(path):
        named.folders_left_out.append(path)
    if not (path.is_file() or _is_model_folder(path)):  # nor a socket or a pipe
        return []
    named.files[target] = path
    settings = list(_values("", private.text_of(path))) if path.suffix in (".yaml", ".yml") else []
    if is_secret_name(re.sub(r"-?(file|path)$", "", flag)) or any(is_secret_name(name) for name, _ in settings):
        named.secrets.append(path)
    elif secret := private.secret_in(path):
        named.secrets.append(secret)
    return settings


def _is_meant_as_path(flag: str, value: str) -> bool:
    """A word such as `auto` is no path, even if this folder has something of that name."""
    return "/" in value or bool(Path(value).suffix or _TAKES_SETTINGS.search(flag) or _TAKES_WEIGHTS.search(flag))


def _is_model_folder(path: Path) -> bool:
    return path.is_dir() and not private.is_shared(path) and any(any(path.glob(name)) for name in _MODEL_FILES)


def _pairs(args: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each text that could be a path or an id, with the flag that it follows."""
    flag = ""
    for argument in args:
        if argument.startswith("-"):
            flag, _, argument = argument.lstrip("-").partition("=")
            flag = flag.replace("_", "-")
        if argument.startswith(("{", "[")):
            yield from _values(flag, argument)
        elif os.path.exists(argument):  # noqa: PTH110
            yield flag, argument
        elif "://" not in argument:  # lists and pairs, such as NAME=PATH and PATH:SCALE,PATH:SCALE
            parts = (each.rpartition("=")[2].partition(":")[0] for each in argument.split(","))
            yield from ((flag, part) for part in parts if part)


def _values(flag: str, text: str) -> Iterator[tuple[str, str]]:
    """The strings in JSON or YAML, each with the keys that lead to it."""
    try:
        waiting, seen = [(flag, yaml.compose(text.expandtabs(1), yaml.SafeLoader))], set()
    except (yaml.YAMLError, RecursionError):  # such as an inline chat template
        return
    while waiting:
        name, node = waiting.pop()
        if node in seen:  # an alias
            continue
        seen.add(node)
        if isinstance(node, yaml.MappingNode):
            keyed = ((str(key.value).replace("_", "-"), value) for key, value in node.value)
            waiting += [(name if key == "path" else f"{name}.{key}".lstrip("."), value) for key, value in keyed]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(name, item) for item in node.value]
        elif node is not None and node.value and not node.tag.endswith((":null", ":bool")):
            yield name, node.value
