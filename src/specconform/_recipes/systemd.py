"""The command of a systemd service, or of a Podman Quadlet."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from specconform._base.errors import InputError
from specconform._recipes.launch import ASSIGNMENT, Launch, Reading, on_host
from specconform._recipes.variables import Variables, env_file

_QUADLET = {"Environment": "--env", "EnvironmentFile": "--env-file", "Volume": "--volume", "Mount": "--mount"}
_QUADLET |= {"AddDevice": "--device", "AddCapability": "--cap-add", "ShmSize": "--shm-size", "Ulimit": "--ulimit"}
_QUADLET |= {"Entrypoint": "--entrypoint", "WorkingDir": "--workdir"}


def launch(text: str, path: Path, reading: Reading) -> Launch:
    found = Launch(place=str(path), folder=str(path.absolute().parent))
    settings = list(_settings(text, path))
    user = next((value for _, _, key, value in settings if key == "User"), "")
    home = os.path.expanduser(f"~{user}")  # noqa: PTH111
    specifiers = {"%": "%", "h": home, "n": path.name, "N": path.stem, "p": path.stem.partition("@")[0]}
    specifiers["i"] = specifiers["I"] = path.stem.partition("@")[2] or "${INSTANCE}"
    from_files: dict[str, str] = {}
    options: list[str] = []
    image: list[str] = []
    for place, section, key, value in settings:
        value = re.sub("%(.)", lambda each: specifiers.get(each[1], each[0]), value)
        match section, key:
            case "Service", "Environment":
                pairs = map(ASSIGNMENT.fullmatch, _split(value, place))
                found.env = found.env | {pair[1]: pair[2] for pair in pairs if pair} if value else {}
            case "Service", "EnvironmentFile":
                if (lines := found.text_of(value.removeprefix("-"), reading)) is None:
                    found.notes.append(
                        f"Left out the variables of {value.removeprefix('-')}: there is no such file here."
                    )
                from_files |= env_file(lines or "")
            case "Service", "WorkingDirectory":
                found.folder = on_host(found.folder, home if value == "~" else value.removeprefix("-"))
            case ("Service", "ExecStart") | ("Container", "Exec"):
                found.words, found.place = _split(value.lstrip("-+!:") if key == "ExecStart" else value, place), place
            case "Container", "Image":
                image = [value]
            case "Container", "PodmanArgs":
                options += _split(value, place)
            case "Container", _ if key in _QUADLET:
                options += [f"{_QUADLET[key]}={each}" for each in _split(value, place)]
            case "Service" | "Container", _:
                found.left_out.append(f"{key}=")
    if image:
        found.words = ["podman", "run", *options, *image, *found.words]
    if not found.words:
        raise InputError(f"{path}: has no ExecStart= under [Service]")
    found.env |= from_files
    found.words = list(_expanded(found, Variables(reading, {"HOME": home} | found.env)))
    return found


def _settings(text: str, path: Path) -> Iterator[tuple[str, str, str, str]]:
    """The place, section, key and value of each. Keys repeat and comments may stand inside a continued line."""
    section, held, first = "", "", 0
    for number, line in enumerate([*map(str.strip, text.split("\n")), ""], start=1):
        if line.startswith(("#", ";")):
            continue
        held, first = held + line, first or number
        if line.endswith("\\"):
            held = held[:-1] + " "
            continue
        key, equals, value = map(str.strip, held.partition("="))
        if header := re.fullmatch(r"\[(\w+)\]", held):
            section = header[1]
        elif equals and re.fullmatch(r"[\w-]+", key) and not key.startswith("-"):
            yield f"{path}, line {first}", section, key, value
        elif held.strip() and section:
            raise InputError(f"{path}, line {first}: is not Key=value; does the line before it lack a backslash?")
        held, first = "", 0


def _split(value: str, place: str) -> list[str]:
    lexer = shlex.shlex(value, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        # Unlike a shell, systemd reads \" between single quotes too.
        return [word.replace('\\"', '"') for word in lexer]
    except ValueError:
        raise InputError(f"{place}: has a quote that is never closed") from None


def _expanded(found: Launch, variables: Variables) -> Iterator[str]:
    def value(name: str) -> str:
        items = variables.get(name)
        return variables.missing(name) if items is None else items[0]

    for word in found.words:
        if whole := re.fullmatch(r"\$(\w+)", word):
            yield from _split(value(whole[1]), found.place)
        else:
            yield re.sub(r"\$\$|\$\{(\w+)\}", lambda each: value(each[1]) if each[1] else "$", word)
