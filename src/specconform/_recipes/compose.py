"""The services of a compose file."""

import itertools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from specconform._base.errors import InputError
from specconform._recipes import docker, documents
from specconform._recipes.documents import OneOrList, Section, at
from specconform._recipes.launch import UNKNOWN, Container, Launch, Reading
from specconform._recipes.variables import Variables, env_file

_FILE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")


class _Volume(Section):
    source: str = ""
    target: str
    read_only: str = ""


class _EnvFile(Section):
    path: str


class _Service(Section):
    image: str = ""
    entrypoint: str | list[str] | None = None
    command: str | list[str] = ""
    environment: list[str] | dict[str, str | None] = []  # noqa: RUF012
    env_file: OneOrList[str | _EnvFile] = []  # noqa: RUF012
    volumes: list[str | _Volume] = []  # noqa: RUF012
    ulimits: dict[str, str | dict[str, str]] = {}  # noqa: RUF012
    cap_add: OneOrList[str] = []  # noqa: RUF012
    devices: OneOrList[str | _Volume] = []  # noqa: RUF012
    working_dir: str = "/"
    shm_size: str = ""
    ipc: str = ""


def started_by(outer: Launch, reading: Reading) -> list[Launch]:
    """The services of a `docker compose up` or `docker compose run`, if that is the command and its file is here."""
    words = outer.words
    verb = next((at for at, word in enumerate(words) if word in ("up", "run")), None)
    if verb is None or not (words[0].endswith("-compose") or "compose" in words[:verb]):
        return []
    before = [part for word in words[:verb] for part in word.split("=", 1)]
    files = [value for flag, value in itertools.pairwise(before) if flag in ("-f", "--file")]
    if len(files) > 1:
        raise outer.error("merges several compose files; give init the output of `docker compose config`")
    texts = ((name, outer.text_of(name, reading)) for name in files or _FILE_NAMES)
    name, text = next(((name, text) for name, text in texts if text), ("", ""))
    if not files and text and (override := override_of(Path(outer.absolute(name)))):
        raise outer.error(f"merges {override.name} into {name}; give init the output of `docker compose config`")
    document = next(iter(documents.load(text, name)), None)
    if not document or not at(document, "services"):
        return []
    env_files = [value for flag, value in itertools.pairwise(before) if flag == "--env-file"]
    given = {key: value for each in env_files for key, value in env_file(outer.text_of(each, reading) or "").items()}
    services = dict(launches(document, Path(outer.absolute(name)), reading, given | outer.env))
    rest = iter(words[verb + 1 :])
    if words[verb] == "up":
        return [services[word] for word in rest if word in services] or list(services.values())
    *options, (_, service, _) = list(docker.options_of(rest)) or [("", "", "")]
    if not (launch := services.get(service)):
        raise outer.error(f"{name} has no such service")
    if command := list(rest):
        launch.words = launch.words[: launch.container.entry_words if launch.container else 0] + command
    for option, value, typed in options:
        if option == "entrypoint" or not docker.apply(launch, option, value, outer, reading):
            launch.left_out.append(typed)
    return [launch]


def override_of(path: Path) -> Path | None:
    """The file that compose merges into this one, unless -f names the files."""
    beside = (path.with_name(name.replace(".", ".override.")) for name in _FILE_NAMES if path.name in _FILE_NAMES)
    return next(filter(os.path.isfile, beside), None)


def launches(
    document: dict[str, Any], path: Path, reading: Reading, exported: Mapping[str, str] | None = None
) -> Iterator[tuple[str, Launch]]:
    """Each service, by its name."""
    if not isinstance(document["services"], dict):
        raise InputError(f"{path}: services should be a mapping")
    host = Launch(folder=str(path.absolute().parent))
    variables = Variables(reading, exported or {})
    for name, value in env_file(host.text_of(".env", reading) or "").items():
        if name not in os.environ and name not in (exported or {}):
            variables.set(name, [variables.interpolate(value)])
    for name in document["services"]:
        host.place = f"{path}, service {name}"
        host.env = {name: items[0] for name, items in variables.values.items()}
        service = documents.section(_Service, _extended(document, name, host, reading), host.place)
        launch = _launch(service, host, variables)
        _find_gpus(service, launch, variables)
        yield str(name), launch


def _extended(document: object, name: object, host: Launch, reading: Reading) -> Any:
    service = at(document, "services", str(name))
    if not (base := at(service, "extends")):
        return service
    if file := at(base, "file"):
        if (text := host.text_of(str(file), reading)) is None:
            raise host.error(f"extends {file}, which does not exist")
        document = next(iter(documents.load(text, str(file))), None)
    inherited = _extended(document, at(base, "service") or base, host, reading)
    merged = (inherited if isinstance(inherited, dict) else {}) | service
    for key in ("environment", "volumes", "env_file", "cap_add", "devices"):
        merged[key] = [item for each in (inherited, service) for item in _listed(at(each, key))]
    return {key: value for key, value in merged.items() if key != "extends"}


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [
            name if item is None else f"{name}={item}" if isinstance(item, str) else item
            for name, item in value.items()
        ]
    return value if isinstance(value, list) else [value] if value else []


def _launch(service: _Service, host: Launch, variables: Variables) -> Launch:
    text, reading = variables.interpolate, variables.reading
    launch = Launch(place=host.place, folder=text(service.working_dir))
    launch.container = Container(text(service.image) or UNKNOWN, has_entry_point=service.entrypoint is not None)
    for words in service.entrypoint or [], service.command:
        launch.container.entry_words = len(launch.words)
        try:
            launch.words += _split(text(words)) if isinstance(words, str) else map(text, words)
        except ValueError:
            raise host.error("its command has a quote that is never closed") from None
    for file in (text(each if isinstance(each, str) else each.path) for each in service.env_file):
        if (lines := host.text_of(file, reading)) is None:
            launch.notes.append(f"Left out the variables of {file}: there is no such file here.")
        launch.env |= {name: text(value) for name, value in env_file(lines or "").items()}
    options = [("env", each) for each in _listed(service.environment)]
    options += [("volume", _short_form(each)) for each in service.volumes]
    options += [("device", _short_form(each)) for each in service.devices]
    options += [("cap-add", each) for each in service.cap_add]
    for name, limit in service.ulimits.items():
        both = (
            limit if isinstance(limit, str) else ":".join(dict.fromkeys(limit.get(end, "") for end in ("soft", "hard")))
        )
        options.append(("ulimit", f"{name}={both}"))
    for option, value in [*options, ("shm-size", service.shm_size), ("ipc", service.ipc)]:
        if value and not docker.apply(launch, option, text(value), host, reading):
            launch.left_out.append(f"{option} {text(value)}")
    launch.left_out += [key for key in service.model_extra or () if not key.startswith("x-")]
    return launch


def _split(command: str) -> list[str]:
    """A line that ends in a backslash goes on, also where YAML has folded the line break into a space."""
    return shlex.split(re.sub(r"\\\s*\n|\\ (?=-)", " ", command))


def _short_form(volume: str | _Volume) -> str:
    if isinstance(volume, str):
        return volume
    return f"{volume.source}:{volume.target}{':ro' if volume.read_only.lower() == 'true' else ''}"


def _find_gpus(service: _Service, launch: Launch, variables: Variables) -> None:
    for device in _listed(at(service.model_extra, "deploy", "resources", "reservations", "devices")):
        count = at(device, "count")
        count = variables.interpolate(count) if isinstance(count, str) else str(len(_listed(at(device, "device_ids"))))
        if launch.container and count.isdecimal():
            launch.container.gpus = int(count) or None
