"""Looks inside the programs that only start another: env, sudo, nohup, bash -c, docker run and their kin."""

import functools
import re
from collections.abc import Callable

from specconform._recipes import compose, docker
from specconform._recipes.launch import ASSIGNMENT, Launch, Reading, program_of
from specconform._recipes.shell import Shell

# Each with those of its options that take a value. The run starts, watches and stops the server itself.
_DROPPED = {
    "env": "-u --unset -C --chdir",
    "sudo": "-u --user -g --group -C -D --chdir -p",
    "doas": "-u",
    "nohup": "",
    "exec": "-a",
    "command": "",
    "setsid": "",
    "time": "-o -f",
    "timeout": "-s --signal -k --kill-after",
    "stdbuf": "-i -o -e",
    "unbuffer": "",
    "tini": "",
    "dumb-init": "",
    "screen": "-S -dmS -Logfile",
    "tmux": "-s -n -t -c",
}
# These choose the server's environment, processors or memory, so they stay in front of it.
KEPT = (
    *("uv", "uvx", "poetry", "pipenv", "pdm", "pixi", "conda", "mamba", "micromamba"),
    *("numactl", "taskset", "nice", "ionice", "chrt", "prlimit"),
)
_SHELLS = ("bash", "sh", "dash", "zsh", "ash")
_RUNTIMES = ("docker", "podman", "nerdctl")


def unwrap(launch: Launch, reading: Reading, found: Callable[[Launch], None]) -> None:
    """Calls `found` with each command that does the work."""
    again = functools.partial(unwrap, reading=reading, found=found)
    words = launch.words
    program = program_of(words[0]) if words else ""
    if words and (setting := ASSIGNMENT.fullmatch(words[0])):
        launch.env[setting[1]], launch.words = setting[2], words[1:]
    elif program in _DROPPED:
        launch.words = _after_options(launch, program)
        if not launch.words:
            return None
    elif program in ("su", "runuser") and "-c" in words[:-1]:
        launch.left_out.append(program)
        launch.words = ["sh", *words[words.index("-c") :][:2]]
    elif program in KEPT and (inner := _next_wrapper(words)):
        launch.wrappers, launch.words = launch.wrappers + words[:inner], words[inner:]
    elif program in _RUNTIMES and not launch.container and (inside := docker.read_run(launch, reading)):
        launch = inside
    elif program.removesuffix("-compose") in _RUNTIMES and (services := compose.started_by(launch, reading)):
        for service in services:
            again(service)
        return None
    elif script := _script(launch, reading):
        text, file, arguments = script
        return Shell(launch, reading, again).run(text, file, arguments)
    else:
        return found(launch)
    return again(launch)


def _after_options(launch: Launch, program: str) -> list[str]:
    words = launch.words[1:]
    if program == "tmux":
        words = words[1:]
    while words and words[0].startswith("-"):
        option, words = words[0], words[1:]
        if option in _DROPPED[program].split() and words:
            if option in ("--chdir", "-D") or (program, option) in (("env", "-C"), ("tmux", "-c")):
                launch.folder = launch.absolute(words[0])
            if program == "env" and option in ("-u", "--unset"):
                launch.env.pop(words[0], None)
            words = words[1:]
        if program == "env" and option != "--":
            launch.left_out.append(f"env {option.partition('=')[0]}")
    if program != "env":
        launch.left_out.append(program)
    if program == "tmux" and words and " " in words[0]:
        return ["sh", "-c", words[0]]
    return words[1:] if program == "timeout" else words


def _next_wrapper(words: list[str]) -> int | None:
    for at, word in enumerate(words[1:], start=1):
        names_environment = words[at - 1] in ("-n", "--name", "-p", "--prefix", "-e", "--project", "--directory")
        if program_of(word) in ("env", "exec", "nohup", "sudo", *_SHELLS, *_RUNTIMES) and not names_environment:
            return at
        if word.startswith("--model") or word == "serve":
            break
    return None


def _script(launch: Launch, reading: Reading) -> tuple[str, str | None, list[str]] | None:
    """The text, the file and the arguments of the shell script that the command runs."""
    words = launch.words
    if launch.container and words[1:] and re.fullmatch(r"-[a-z]*c", words[0]) and " " in words[1]:
        words = ["sh", *words]  # the image's entry point is a shell
    if not words:
        return None
    if program_of(words[0]) not in _SHELLS:
        text = launch.text_of(words[0], reading) if words[0].endswith((".sh", ".bash")) else None
        return (text, words[0], words[1:]) if text else None
    rest = [word for at, word in enumerate(words) if at and not re.fullmatch(r"[-+]\w*o", words[at - 1])]
    first = next((at for at, word in enumerate(rest) if not word.startswith(("-", "+"))), None)
    if first is None:
        return None
    if any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in rest[:first]):
        return rest[first], None, rest[first + 2 :]
    text = launch.text_of(rest[first], reading)
    return (text, rest[first], rest[first + 1 :]) if text else None
