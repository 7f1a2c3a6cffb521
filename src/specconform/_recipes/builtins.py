"""The commands that change a shell's state, or whose output is plain without running them."""

import os
import posixpath
import re
from typing import TYPE_CHECKING

from specconform._recipes import conditions
from specconform._recipes.launch import UNKNOWN

if TYPE_CHECKING:
    from specconform._recipes.shell import Shell

# An exit is as a rule a guard for what this machine lacks, so the reading goes on past it.
_IDLE = (":", "true", "exit", "return", "sleep", "wait", "trap", "shopt", "disown", "clear", "popd")


def run(shell: "Shell", words: list[str], written: tuple[str, str] | None) -> bool | None:
    """The command's status, or None if it is none of these."""
    here, operands = shell.here, [word for word in words[1:] if not word.startswith("-")]
    match words:
        case [name, *_] if name in _IDLE:
            pass
        case ["false"]:
            return False
        case ["test", *rest]:
            return shell.guess() if (status := conditions.holds(rest, here)) is None else status
        case ["cd" | "pushd", *_]:
            here.folder = here.absolute(operands[0] if operands else "~")
        case ["shift", *count] if "".join(count).isdecimal() or not count:
            shell.expander.arguments = shell.expander.arguments[int("".join(count) or 1) :]
        case ["set", "--", *rest]:
            shell.expander.arguments = rest
        case ["set", *options]:
            for option in options:
                if option == "allexport" or (option[:1] in ("-", "+") and "a" in option):
                    shell.exports_all = not options[0].startswith("+")
        case ["read", *_]:
            if operands:
                shell.assign(operands[-1], [UNKNOWN if shell.stdin is None else shell.stdin.strip()])
        case ["eval", *rest]:
            shell.run(" ".join(rest), None)
        case ["source" | ".", file, *_]:
            _source(shell, file)
        case ["conda" | "mamba" | "micromamba", "activate", *_]:
            shell.reading.notes.append(f"Left out {words[0]} activate: activate that environment before a run.")
        case _:
            if (text := _printed(shell, words[0], words[1:], operands)) is None:
                return None
            if written:
                path = here.host_path(written[1]) or here.absolute(written[1])
                shell.reading.files[path] = (shell.reading.files.get(path, "") if written[0] == ">>" else "") + text
            elif shell.output is not None:
                shell.output.append(text)
    shell.variables.set("PWD", [here.folder])
    return True


def _source(shell: "Shell", file: str) -> None:
    if file.endswith("bin/activate"):
        shell.here.programs = posixpath.dirname(shell.here.absolute(file))
    elif (text := shell.here.text_of(file, shell.reading)) is not None and not file.endswith(
        ("rc", "profile", "conda.sh")
    ):
        shell.run(text, file)
    else:
        shell.reading.left_out.append(f"source {file}")


def _printed(shell: "Shell", name: str, arguments: list[str], operands: list[str]) -> str | None:
    match name, operands:
        case "echo", _:
            return " ".join(arguments[1:] if arguments[:1] in (["-n"], ["-e"]) else arguments) + "\n"
        case "printf", _ if arguments:
            try:
                return arguments[0].replace("\\n", "\n").replace("%d", "%s") % tuple(arguments[1:])
            except (TypeError, ValueError):
                return UNKNOWN
        case "cat", []:
            return shell.stdin
    if shell.output is None:
        return None
    match name, operands:
        case "cat", [path] if path.endswith(".json"):  # any other file may be a secret
            return shell.here.text_of(path, shell.reading)
        case "pwd", []:
            return shell.here.folder
        case "dirname", [path]:
            return posixpath.dirname(path) or "."
        case "basename", [path, *suffix]:
            return posixpath.basename(path.rstrip("/")).removesuffix("".join(suffix))
        case "realpath" | "readlink", [path]:
            return shell.here.absolute(path)
        case "which" | "command", [program]:
            return program
        case "seq", [*_, first, last] if re.fullmatch(r"(-s +)?\d{1,4} \d{1,4}", " ".join(arguments)):
            return " ".join(map(str, range(int(first), int(last) + 1)))
        case "nproc", []:
            shell.reading.notes.append("$(nproc) became this machine's number of processors.")
            return str(len(os.sched_getaffinity(0)))
    return None
