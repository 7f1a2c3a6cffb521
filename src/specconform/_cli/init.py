"""`specconform init`: a commented matrix to start from."""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path, PurePath

from specconform._base.errors import InputError
from specconform.engines.adopt import EXAMPLE, Adopted, Table, adopt

_COMMENTS = {
    "image": "or command, or url with baseline_url; ${VAR} is read from the environment",
    "command": "the executable; the flags are added to it",
    "args": "added to the command line",
    "path": "a hub id, a folder or a file",
    "method": "eagle, eagle3, mtp, dflash, dspark, draft, ngram or suffix",
    "k": "tokens proposed per step; a list such as [1, 3] makes a case of each",
}
_HEAD = """\
# Each engine, model, draft and k is a case. `specconform plan` lists them, and `specconform run` judges them.
profile = "standard"  # quick, standard or thorough
device = "gpu"
"""
_TAIL = """\
# Your own traffic is the best test of a drafter.
# [workloads.production]
# path = "requests.jsonl"

# Each check has defaults, and takes level = "gate", "warn" or "off".
# [checks.acceptance]
# min_length = { sharegpt = 2.0, reasoning = 1.5 }

# [checks.memory]
# concurrency = [1, 32, 128]
# max_peak = "70 GiB"  # summed over the server's GPUs
"""


def write(path: Path, command_line: Sequence[str], source: str | None = None) -> list[str]:
    """Returns what was left out or guessed."""
    adopted = adopt(_words(command_line) or EXAMPLE)
    text = _starter(adopted, path.parent.resolve())
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path}: exists already; remove it, or name another file with --matrix") from None
    return [remark for remark in (_left_out(adopted), _guessed(adopted)) if remark]


def _left_out(adopted: Adopted) -> str | None:
    return f"Left out of your command line: {', '.join(adopted.left_out)}." if adopted.left_out else None


def _guessed(adopted: Adopted) -> str | None:
    if adopted.draft.get("k"):
        return None
    return f"Your command line sets no {'k' if adopted.draft else 'speculation'}, so the draft is a guess."


def _words(command_line: Sequence[str]) -> list[str]:
    """The command line as the shell split it, or pasted whole between quotes."""
    words = list(command_line[1:] if command_line[:1] == ["--"] else command_line)
    try:
        return shlex.split(re.sub(r"\\\r?\n", " ", words[0])) if len(words) == 1 else words
    except ValueError as error:
        raise InputError(f"the command line cannot be split: {error}") from error


def _starter(adopted: Adopted, folder: Path) -> str:
    parts = [_HEAD]
    if left_out := _left_out(adopted):
        parts.append(f"# {left_out}\n")
    draft = adopted.draft or {"method": "ngram"}
    for table, key in (adopted.model, "path"), (draft, "model"):
        # Paths in a matrix are relative to it, and on a command line to the current folder.
        if table.get(key) and folder != Path.cwd() and Path(table[key]).exists():
            table[key] = str(Path(table[key]).absolute())
    model_name = re.sub(r"[^a-z0-9._]+", "-", PurePath(adopted.model["path"]).name.lower())[:64].strip("-._") or "model"
    parts += [_table(f"engines.{adopted.kind}", adopted.engine), _table(f'models."{model_name}"', adopted.model)]
    if guessed := _guessed(adopted):
        parts.append(f"# {guessed}")
    parts += [_table(f"drafts.{draft['method']}", draft | {"k": draft.get("k") or 3}), _TAIL]
    return "\n".join(parts)


def _table(name: str, table: Table) -> str:
    lines = [f"[{name}]"]
    for key, value in table.items():
        if value:
            lines.append(f"{key} = {_toml(value)}" + (f"  # {_COMMENTS[key]}" if key in _COMMENTS else ""))
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
