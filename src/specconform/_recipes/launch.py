"""One command that a recipe would start, with all that surrounds it."""

import copy
import os
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from specconform._base.errors import InputError
from specconform._base.folders import typed_path
from specconform._base.text import read_text

MAX_BYTES = 2**20
# Stands for text that only running a command would give. It is no shell syntax, so it survives a nested shell.
UNKNOWN = "\ue000"
# A variable that is left for the matrix to read from the environment.
PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


@dataclass
class Remarks:
    """What the operator is told: the names of things left out, and sentences about the rest."""

    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Reading(Remarks):
    """What is shared by all commands of one recipe."""

    secrets: list[str] = field(default_factory=list)
    inherited: list[str] = field(default_factory=list)  # variables whose values came from our own environment
    files: dict[str, str] = field(default_factory=dict)  # those that the recipe itself holds, by absolute path
    commands_succeed: bool = True  # the guess for a condition that runs a command
    steps: int = 0


@dataclass(frozen=True)
class Mount:
    source: str  # an absolute path of the host, or the name of a volume
    target: str
    read_only: bool = False

    def __str__(self) -> str:
        return f"{self.source}:{self.target}{':ro' if self.read_only else ''}"


@dataclass
class Container:
    image: str
    has_entry_point: bool = False  # the recipe replaces the image's own
    entry_words: int = 0  # how many of a compose service's words are that entry point
    mounts: list[Mount] = field(default_factory=list)
    gpus: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # keys of the matrix's container table
    manifest: Path | None = None  # set if it runs in a pod
    pod_env: dict[str, str] = field(default_factory=dict)  # what the manifest itself sets
    pod_files: dict[str, str] = field(default_factory=dict)  # those of its ConfigMaps, by absolute path
    pod_folder: str = "/"  # its workingDir
    namespace: str | None = None
    name: str | None = None  # WORKLOAD/NAME, if the manifest has several containers


@dataclass
class Launch(Remarks):
    words: list[str] = field(default_factory=list)
    place: str = "the command line"
    env: dict[str, str] = field(default_factory=dict)
    folder: str = "/"  # the working folder; in a container, the container's
    wrappers: list[str] = field(default_factory=list)  # words that stay in front of the server, such as numactl's
    programs: str | None = None  # the bin folder of an activated virtual environment
    container: Container | None = None
    in_substitution: bool = False  # in $(...), where it matters only if its output is used
    in_script: bool = False  # one of a shell's commands, as against all that a container runs

    def running(self, words: list[str]) -> "Launch":
        launch = copy.deepcopy(self)
        launch.words, launch.in_script = words, True
        return launch

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path) if self.container else on_host(self.folder, path))

    def mount_of(self, path: str) -> Mount | None:
        mounts, inside = self.container.mounts if self.container else [], PurePosixPath(self.absolute(path))
        holding = (mount for mount in mounts if inside.is_relative_to(mount.target))
        return max(holding, key=lambda mount: len(mount.target), default=None)

    def host_path(self, path: str) -> str | None:
        """Where this machine has a file that the command names. None if only the container has it."""
        if not self.container:
            return self.absolute(path)
        if (mount := self.mount_of(path)) and mount.source.startswith(("/", "${")):
            return str(PurePosixPath(mount.source, PurePosixPath(self.absolute(path)).relative_to(mount.target)))
        return None

    def text_of(self, path: str, reading: Reading) -> str | None:
        found = self.host_path(path)
        files = (self.container.pod_files if self.container else {}) | reading.files
        if (held := files.get(found or self.absolute(path))) is not None:
            return held
        return read_text(Path(found), MAX_BYTES) if found and os.path.isfile(found) else None  # noqa: PTH113


def on_host(folder: str | Path, path: str) -> str:
    return path if path.startswith("${") else os.path.normpath(typed_path(Path(folder), path))


def program_of(word: str) -> str:
    return word.rpartition("/")[2]
