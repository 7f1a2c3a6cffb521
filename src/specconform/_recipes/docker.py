"""`docker run`, and the options that compose files and Podman share with it."""

import posixpath
import re
from collections.abc import Iterator

from specconform._recipes.launch import Container, Launch, Mount, Reading, on_host
from specconform._recipes.variables import Variables

_SHORT = {"e": "env", "v": "volume", "w": "workdir", "p": "publish", "u": "user", "m": "memory", "l": "label"}
_SHORT |= {"h": "hostname", "a": "attach", "c": "cpu-shares"}
# Every other option takes a value.
_SWITCHES = re.compile(
    "rm|rmi|detach|interactive|tty|init|privileged|read-only(-tmpfs)?|publish-all|no-healthcheck|no-hosts|quiet|replace"
    "|oom-kill-disable|sig-proxy|disable-content-trust|use-api-socket|env-host|http-proxy|tls-verify|unsetenv-all|passwd"
    "|service-ports|no-deps|no-TTY|build|remove-orphans|use-aliases"
)
_UNITS = {"": "B", "k": "KiB", "m": "MiB", "g": "GiB", "t": "TiB"}


def read_run(outer: Launch, reading: Reading) -> Launch | None:
    """The command inside the container, or None if this is not `run`."""
    at = next((at for at, word in enumerate(outer.words[:5]) if word in ("run", "create")), None)
    if at is None or {"compose", "network", "volume", "exec"}.intersection(outer.words[:at]):
        return None
    rest = iter(outer.words[at + 1 :])
    options = list(options_of(rest))
    if not options or options[-1][0] != "image":
        raise outer.error(f"{outer.words[0]} run names no image")
    launch = Launch(place=outer.place, left_out=outer.left_out + outer.wrappers[:1], notes=outer.notes)
    launch.container = Container(options.pop()[1])
    # A variable given with -e wins over a file's, wherever it stands.
    for name, value, typed in sorted(options, key=lambda option: option[0] != "env-file"):
        if not apply(launch, name, value, outer, reading):
            launch.left_out.append(typed)
    launch.words += rest
    return launch


def options_of(words: Iterator[str]) -> Iterator[tuple[str, str, str]]:
    """Each option's name, its value and how it was typed; and last, the image."""
    for word in words:
        if word == "--":
            continue
        if not word.startswith("-"):
            yield "image", word, word
            return
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            yield name, value if equals or _SWITCHES.fullmatch(name) else next(words, ""), f"--{name}"
            continue
        for at, letter in enumerate(word[1:], start=2):
            if letter in _SHORT:
                yield _SHORT[letter], word[at:].removeprefix("=") or next(words, ""), f"-{letter}"
                break
            yield letter, "", f"-{letter}"


def apply(launch: Launch, option: str, value: str, outer: Launch, reading: Reading) -> bool:
    """Gives the container one option of `docker run`. False if the matrix has no place for it."""
    container = launch.container
    assert container
    match option:
        case "env":
            name, equals, text = value.partition("=")
            if passed := [text] if equals else Variables(reading, outer.env).get(name):
                launch.env[name] = passed[0]
            else:
                launch.left_out.append(f"{name} (not set)")
        case "env-file":
            if (lines := outer.text_of(value, reading)) is None:
                launch.notes.append(f"Left out the variables of {value}: there is no such file here.")
            for line in map(str.lstrip, (lines or "").splitlines()):
                if re.match(r"[\w.]+=", line) or re.fullmatch(r"[A-Z_][A-Z\d_]*", line):
                    apply(launch, "env", line, outer, reading)
        case "volume":
            source, target, mode, *_ = *value.split(":"), "", ""
            container.mounts.append(_mount(source if target else "", target or source, "ro" in mode.split(","), outer))
        case "mount":
            keys = dict(part.partition("=")[::2] for part in value.split(","))
            source = keys.get("source") or keys.get("src") or ""
            target = keys.get("target") or keys.get("destination") or keys.get("dst") or "/"
            container.mounts.append(_mount(source, target, bool({"ro", "readonly"} & keys.keys()), outer))
        case "entrypoint":
            launch.words = re.findall(r'"([^"]*)"', value) if value.startswith("[") else [value] if value else []
            container.has_entry_point = True
        case "workdir":
            launch.folder = value
            return False
        case "gpus":
            if listed := re.search(r"device=([^\"']+)", value):
                container.gpus = listed[1].count(",") + 1
            elif count := re.fullmatch(r"(?:count=)?(\d{1,4})", value):
                container.gpus = int(count[1])
            return False
        case "shm-size" if size := re.fullmatch(r"([\d.]+) ?([kmgt]?)i?b?", value.lower()):
            number, unit = (f"{float(size[1]) / 1024:g}", "m") if size[2] == "k" else size.groups()
            container.settings["shared_memory"] = f"{number} {_UNITS[unit]}"
        case "ulimit":
            name, _, limit = value.partition("=")
            container.settings.setdefault("ulimits", {})[name] = int(limit) if re.fullmatch(r"-?\d+", limit) else limit
        case "ipc" if value == "host":
            container.settings["host_ipc"] = True
        case "cap-add":
            container.settings.setdefault("cap_add", []).extend(value.split(","))
        case "device" if value.startswith("/dev/") and not value.startswith("/dev/nvidia"):
            container.settings.setdefault("devices", []).append(value)
        case _:
            return False
    return True


def _mount(source: str, target: str, read_only: bool, outer: Launch) -> Mount:
    is_path = source.startswith((".", "~")) or "/" in source
    return Mount(on_host(outer.folder, source) if is_path else source, posixpath.normpath(target), read_only)
