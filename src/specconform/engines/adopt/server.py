"""What is shared by the readers of each engine's flags."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from specconform._base.errors import InputError
from specconform._base.text import read_text
from specconform._recipes import documents
from specconform._recipes.launch import MAX_BYTES, Launch, Reading, Remarks
from specconform.engines.adopt.flags import Flag, Flags
from specconform.engines.engine import Engine

Table = dict[str, Any]


@dataclass
class Adopted(Remarks):
    """One server, as the tables of a matrix."""

    kind: str = ""
    device: str = "gpu"
    engine: Table = field(default_factory=dict)
    model: Table = field(default_factory=dict)
    draft: Table = field(default_factory=dict)
    request: Table = field(default_factory=dict)  # of each workload
    if_trusted: Table = field(default_factory=dict)  # keys of `container` that only the operator may turn on


class Reader(ABC):
    kind: ClassVar[str]
    adapter: ClassVar[type[Engine]]
    image: ClassVar[str]  # matches the names of its images
    telltale: ClassVar[str]  # matches flags or variables that no other engine has
    known: ClassVar[tuple[str, ...]]  # the flags that are looked at, each with its other spellings
    left_out: ClassVar[tuple[str, ...]]  # of those, the ones that would keep the run from its server
    uses_argparse: ClassVar[bool] = True  # and so takes abbreviations, and --config
    sampling_defaults: ClassVar[Mapping[str, float]] = {"temperature": 1.0}

    def __init__(self, words: Sequence[str], launch: Launch, reading: Reading) -> None:
        self.launch, self.reading = launch, reading
        self.adopted = Adopted(kind=self.kind)
        self.env = dict(launch.env)
        self.flags = Flags(words, [*self.known, *self.left_out], abbreviated=self.uses_argparse)

    @staticmethod
    @abstractmethod
    def program_end(words: Sequence[str]) -> int | None:
        """The number of words up to the first of the server's own flags, if the words start this engine."""

    @abstractmethod
    def read(self) -> None:
        """Moves flags into the tables of `adopted`. What is left becomes `args`."""

    @abstractmethod
    def sampling(self) -> Iterator[tuple[str, object]]:
        """Each source of default sampling settings, with those under OpenAI's names. A later one wins."""

    def json_of(self, checkpoint: str, name: str, revision: str | None) -> object:
        """None unless that file of the checkpoint is on this machine already."""
        from huggingface_hub import try_to_load_from_cache

        try:
            if (text := self.launch.text_of(f"{checkpoint}/{name}", self.reading)) is None:
                cached = try_to_load_from_cache(checkpoint, name, revision=revision)
                text = read_text(Path(cached), MAX_BYTES) if isinstance(cached, str) else "null"
            return json.loads(text)
        except (ValueError, OSError, InputError, RecursionError):
            return None

    def generation_config(self, folder: str | None = None) -> Iterator[tuple[str, object]]:
        model, name = self.adopted.model, "generation_config.json"
        if (found := self.json_of(folder or model["path"], name, None if folder else model.get("revision"))) is None:
            self.say(
                f"No readable {name} of {folder or model['path']} is on this machine, so its sampling is not used; "
                "fetch that file and run init again, or copy its settings into the workloads' request."
            )
        yield name, found

    def json_flag(self, name: str) -> Iterator[tuple[str, object]]:
        try:
            yield name, json.loads(self.flags.value(name) or "{}")
        except (ValueError, RecursionError):
            self.say(f"{name} holds no JSON that init can read, so the workloads' request lacks its settings.")

    def say(self, note: str) -> None:
        self.adopted.notes.append(note)

    def refuse_several_nodes(self, flag: str) -> None:
        raise InputError(
            f"{flag} makes this a part of a server on several nodes, and a run boots on one node only; "
            "start both servers yourself, and attach with url and baseline_url"
        )

    def method(self, theirs: str, methods: Mapping[str, str] | None = None) -> str:
        for ours, name in (methods := methods or self.adapter.methods).items():
            if name == theirs:
                return ours
        raise InputError(f"the speculative method {theirs} is not supported; these are: {', '.join(methods.values())}")

    def follow_config(self, beside: Path | None) -> None:
        """Puts the file's settings before the flags, which win over them."""
        if not self.uses_argparse or not (name := self.flags.take("--config")):
            return
        text = self.launch.text_of(name, self.reading)
        if text is None and beside and not self.launch.container:
            text = self.launch.text_of(os.fspath(beside.absolute() / name), self.reading)
        if text is None:
            where = "in no mounted folder or ConfigMap that init can read" if self.launch.container else "not here"
            raise InputError(f"--config {name} is {where}, and it may hold the speculation; give its settings as flags")
        table: object = next(iter(documents.load(text, name, as_text=False)), {})
        if not isinstance(table, dict):
            raise InputError(f"{name}: should hold one `flag: value` a line")
        flags = [flag for key, value in table.items() if (flag := self._from_config(str(key), value, name))]
        given = {flag.name.replace("--no-", "--", 1) for flag in self.flags.rest}
        self.flags.rest[:0] = [flag for flag in flags if flag.name.replace("--no-", "--", 1) not in given]
        self.say(f"The settings of {name} were copied into the matrix, which does not read that file.")

    def _from_config(self, key: str, value: object, file: str) -> Flag | None:
        if value is False and self.negates(key.replace("_", "-")):
            return self.flags.flag(f"--no-{key}", [])
        if value is False or value in (None, []):
            self.adopted.left_out.append(f"{key} of {file} ({'false' if value is False else 'empty'})")
            return None
        items = [] if value is True else value if isinstance(value, list) else [value]
        return self.flags.flag(f"--{key}", [_as_text(item, f"{file}: {key}") for item in items])

    def negates(self, key: str) -> bool:
        """Whether a setting that is false needs a --no- flag."""
        return False


def _as_text(value: object, place: str) -> str:
    if not isinstance(value, dict | list):
        return str(value)
    text = ""
    try:
        for part in json.JSONEncoder(default=str).iterencode(value):  # aliases can make a small file endless
            if len(text := text + part) > MAX_BYTES:
                raise ValueError
    except (ValueError, TypeError):
        raise InputError(f"{place} is too large, or is nothing that JSON can hold") from None
    return text


def end_of(words: Sequence[str], pattern: str, then: str | None = None) -> int | None:
    """One past the first word that matches, or past `then` after it."""
    for at, word in enumerate(words):
        if re.fullmatch(rf"(.*/)?({pattern})", word) and (not then or then in words[at + 1 : at + 2]):
            return at + 1 + bool(then)
    return None
