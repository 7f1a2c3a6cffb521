"""Turns the command that starts an operator's own server into the tables of a matrix."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.secrets import Redactor, is_secret_name
from specconform._recipes import read
from specconform._recipes.launch import PLACEHOLDER, UNKNOWN, Launch, Reading
from specconform.engines.adopt import find, sampling, secrets
from specconform.engines.adopt.place import Place
from specconform.engines.adopt.server import Adopted, Reader

# The command line that `specconform init` starts from when it is given none.
EXAMPLE = (
    *("docker", "run", "${VLLM_IMAGE:-vllm/vllm-openai:v0.35.0}", "Qwen/Qwen3-1.7B", "--max-model-len", "4096"),
    *("--speculative-config", '{"method": "draft_model", "model": "Qwen/Qwen3-0.6B", "num_speculative_tokens": 3}'),
)

_TYPESET = re.compile(r"^-?[\u2010-\u2015\u2212\u2018\u201c]|^[^{\s]*[\u00a0\u200b\u202f]")


def adopt(words: Sequence[str], source: Path | None, matrix_folder: Path) -> Adopted:
    """Neither the result nor an error holds a secret."""
    text = read.text_of(source) if source else ""
    reading = Reading()
    try:
        launches = _launches(words, source, text, reading)
        if not any(map(find.server_in, launches)):  # such as `if already_running; then ... else start; fi`
            reading = Reading(commands_succeed=False, secrets=reading.secrets)
            launches += (again := _launches(words, source, text, reading))
            launches = again if any(map(find.server_in, again)) else launches
        adopted = _adopt_one(launches, reading, source, matrix_folder)
    except InputError as error:
        raise InputError(_shown(str(error), reading)) from None
    adopted.left_out = list(dict.fromkeys(_shown(item, reading) for item in adopted.left_out))
    adopted.notes = list(dict.fromkeys(_shown(note, reading) for note in adopted.notes))
    return adopted


def _launches(words: Sequence[str], source: Path | None, text: str, reading: Reading) -> list[Launch]:
    launches = read.launches(words, source, text, reading)
    secrets.collect(launches, reading)
    return launches


def _shown(text: str, reading: Reading) -> str:
    return Redactor(secrets.known(reading)).text(text).replace(UNKNOWN, "$(...)")


def _adopt_one(launches: list[Launch], reading: Reading, source: Path | None, matrix_folder: Path) -> Adopted:
    """The first server that speculates, or else the first."""
    results: list[tuple[Launch, Adopted]] = []
    errors: list[InputError] = []
    for launch in filter(find.server_in, launches):
        try:
            results.append((launch, _adopt(launch, reading, source, matrix_folder)))
        except InputError as error:
            errors.append(launch.error(str(error)))
    speculating = [result for result in results if result[1].draft]
    if errors and not speculating:
        raise errors[0]
    if not results:
        raise find.nothing_found(launches, source)
    launch, adopted = (speculating or results)[0]
    others = [other for other in launches if other is not launch]
    adopted.left_out = [*launch.left_out, *adopted.left_out, *reading.left_out]
    adopted.left_out += [
        find.name_of(other) for other in others if not (find.server_in(other) or other.in_substitution)
    ]
    adopted.notes = [*reading.notes, *launch.notes, *adopted.notes]
    adopted.notes += [f"Left out another server: {other.place}." for other in others if find.server_in(other)]
    if reading.inherited:
        adopted.notes.append(f"Taken from this shell's environment: {', '.join(dict.fromkeys(reading.inherited))}.")
    return adopted


def _adopt(launch: Launch, reading: Reading, source: Path | None, matrix_folder: Path) -> Adopted:
    server = find.server_in(launch)
    assert server
    if any(map(_TYPESET.search, server.arguments)):
        raise InputError("has a long dash, a curly quote or a no-break space, as a web page gives; type it again")
    reader = server.reader(server.arguments, launch, reading)
    adopted = reader.adopted
    if note := find.check_wrapper(server.program):
        reader.say(note)
    reader.follow_config(source and source.parent)
    reader.read()
    _leave_out(reader)
    if not adopted.model["path"]:
        adopted.model["path"] = reader.flags.take_positional()
    if not adopted.model["path"]:
        by_image = "; if the image's entry point builds the command, give init the one that it builds, after the image"
        raise InputError(f"names no model{by_image if launch.container and launch.env else ''}")
    if unset := PLACEHOLDER.search(" ".join(reader.flags.positional)):
        raise InputError(f"{unset[1]} may hold flags, and is not set; set it, even to nothing, and run init again")
    if reader.flags.positional:
        raise InputError("has a word that is neither the model nor a flag's value; check its quotes")
    if launch.container and re.search(r"[-:]cpu\b|[-/]xeon", launch.container.image):
        adopted.device = "cpu"
    if adopted.device == "cpu":
        reader.say('This server seems to use no GPU, so device is "cpu".')
    adopted.request = sampling.request_of(reader)
    Place(reader, matrix_folder).tables(server.program)
    _check_complete(adopted, reading)
    return adopted


def _leave_out(reader: Reader) -> None:
    flags, reading = reader.flags, reader.reading
    for flag in flags.rest:
        if is_secret_name(flag.name):
            reading.secrets += flag.values[:1] if flag.values[1:] and "/" in flag.values[-1] else flag.values
    for flag in flags.take_all(lambda flag: flag.name in reader.left_out or secrets.is_secret_flag(flag, reading)):
        reader.adopted.left_out.append(flag.typed)
        if not reader.adopted.model["path"] and flag.values[1:] and not is_secret_name(flag.name):
            flags.positional.append(flag.values[-1])


def _check_complete(adopted: Adopted, reading: Reading) -> None:
    needed: list[str] = []
    for table in adopted.engine, adopted.model, adopted.draft:
        for key, value in table.items():
            words = [
                json.dumps(each, ensure_ascii=False) if isinstance(each, dict) else str(each)
                for each in (value if isinstance(value, list) else [value])
            ]
            for at, word in enumerate(words):
                flags = (each.partition("=")[0] for each in reversed(words[: at + 1]) if each.startswith("-"))
                name = next(flags, f"the {key}")
                if UNKNOWN in word:
                    raise InputError(f"init runs no command and cannot tell the value of {name}; write it out")
                if secrets.holds_secret(word, reading):
                    hint = ", and put the model before the flags" if key == "path" else ""
                    raise InputError(f"{name} holds a secret, which no matrix may; take it out{hint}")
                needed += PLACEHOLDER.findall(word)
    if argument := next(filter(str.isdecimal, needed), None):
        raise InputError(f"needs the script's argument ${argument}; give the arguments after the file's name")
    if unset := [name for name in dict.fromkeys(needed) if not os.environ.get(name)]:
        adopted.notes.append(f"The matrix reads {', '.join(unset)} from the environment; export before plan or run.")
