"""`specconform init`: a commented matrix to start from."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from specconform._base.errors import InputError
from specconform._base.wording import inert
from specconform._matrix import source as matrix_source
from specconform._matrix.matrix import Matrix
from specconform._runner.validation import validate
from specconform.engines.adopt import EXAMPLE, adopt
from specconform.engines.adopt.server import Adopted, Table

_COMMENTS = {
    "image": "or command, or url with baseline_url; ${VAR} is read from the environment",
    "command": "the executable; the flags are added to it",
    "kubernetes": "each server gets a pod made from this manifest",
    "args": "added to the command line",
    "path": "a hub id, a folder or a file",
    "method": "eagle, eagle3, mtp, dflash, dspark, draft, ngram or suffix",
    "k": "tokens proposed per step; a list such as [1, 3] makes a case of each",
}
_GUESSED_K = 3
_WIDTH = 100
_HEAD = """\
# Each engine, model, draft and k is a case. `specconform plan` lists them, and `specconform run` judges them.
profile = "standard"  # quick, standard or thorough
device = "{device}"
"""
_WORKLOADS = ("sharegpt", "reasoning", "code", "tools")
_SAMPLED = """\
# Drafts are accepted less often when sampled, so acceptance and speed are measured as you serve.
# With its name here, sharegpt is downloaded in every profile; call it chat for the bundled prompts.
[workloads]
"""
_GREEDY = """\
# Acceptance and speed are measured greedily, which flatters a drafter. Give each workload the settings that you serve.
# [workloads.code]
# request = { temperature = 0.7, top_p = 0.8 }
"""
_OWN_TRAFFIC = """\
# Your own traffic is the best test of a drafter.
# [workloads.production]
# path = "requests.jsonl"
# row_settings = true  # each row's own settings and token limit
"""
_TAIL = """\
# Each check has defaults, and takes level = "gate", "warn" or "off".
# [checks.acceptance]
# min_length = { sharegpt = 2.0, reasoning = 1.5 }

# [checks.memory]
# concurrency = [1, 32, 128]
# max_peak = "70 GiB"  # summed over the server's GPUs
"""


def write(path: Path, command_line: Sequence[str], source: str | None = None) -> list[str]:
    """Returns what was left out, changed or guessed."""
    words = list(command_line[1:] if command_line[:1] == ["--"] else command_line)
    adopted = adopt(
        words if any(words) or source else EXAMPLE, Path(source) if source else None, path.absolute().parent
    )
    remarks = [" ".join(inert(remark).split()) for remark in _remarks(adopted, source or "your command line")]
    text = _starter(adopted, remarks)
    try:
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path}: exists already; remove it, or name another file with --matrix") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
    try:
        _validate(path, text)
    except InputError as error:
        raise InputError(
            "\n".join([f"wrote {path}, but it needs an edit before it can run:", str(error), *remarks])
        ) from None
    return remarks


def _remarks(adopted: Adopted, origin: str) -> Iterator[str]:
    if adopted.left_out:
        yield f"Left out of {origin}: {', '.join(adopted.left_out)}."
    yield from adopted.notes
    if not adopted.draft.get("k"):
        subject = origin.replace("your command line", "Your command line")
        yield f"{subject} sets no {'k, so k = 3' if adopted.draft else 'speculation, so the draft'} is a guess."


def _validate(path: Path, text: str) -> None:
    """As `plan` does, but with variables left as they are, since they may be set only where the run is."""
    source, tables = matrix_source.Source(path.absolute(), text), tomllib.loads(text)
    for draft in tables["drafts"].values():
        draft["k"] = _GUESSED_K if "${" in str(draft["k"]) else draft["k"]
    validate(Matrix(source, matrix_source.validate(source, tables)))


def _starter(adopted: Adopted, remarks: list[str]) -> str:
    parts = [_HEAD.format(device=adopted.device)]
    if remarks:
        parts.append("".join(f"# {remark}\n" for remark in remarks))
    engine = {key: value for key, value in adopted.engine.items() if key != "container"}
    engine |= _of_container(adopted.engine.get("container", {}))
    parts.append(_table(f"engines.{adopted.kind}", engine))
    if adopted.if_trusted:
        lines = _lines(_of_container({"trusted": True} | adopted.if_trusted))
        parts[-1] += "".join(f"# {part}\n" for line in lines for part in line.split("\n"))
    path = re.sub(r"/models--[^/]+?--([^/]+)/snapshots/\w+/?$", r"/\1", adopted.model["path"])  # in the hub's cache
    model_name = re.sub(r"[^a-z0-9._]+", "-", PurePath(path).name.lower().removesuffix(".gguf"))
    parts.append(_table(f'models."{model_name[:64].strip("-._") or "model"}"', adopted.model))
    draft = adopted.draft or {"method": "ngram"}
    parts += [
        _table(f"drafts.{draft['method']}", draft | {"k": draft.get("k") or _GUESSED_K}),
        *_workloads(adopted),
        _TAIL,
    ]
    return "\n".join(parts)


def _workloads(adopted: Adopted) -> tuple[str, str]:
    if not adopted.request:
        return _GREEDY, _OWN_TRAFFIC
    line = f"request = {_toml(adopted.request)}\n"
    return _SAMPLED + "".join(f"{name}.{line}" for name in _WORKLOADS), f"{_OWN_TRAFFIC}# {line}"


def _of_container(settings: Table) -> Table:
    """As dotted keys, so that more can be added by taking away a comment sign."""
    limits = {f"ulimits.{_key(name)}": limit for name, limit in settings.get("ulimits", {}).items()}
    return {f"container.{key}": value for key, value in (settings | limits).items() if key != "ulimits"}


def _table(name: str, table: Table) -> str:
    return "\n".join([f"[{name}]", *_lines(table), ""])


def _lines(table: Table) -> Iterator[str]:
    for key, value in table.items():
        if not value and value != 0:
            continue
        comment = f"  # {_COMMENTS[key]}" if key in _COMMENTS else ""
        if len(text := _toml(value)) > _WIDTH and key == "env":
            yield from (f"env.{_key(name)} = {_toml(item)}" for name, item in value.items())
        elif len(text) > _WIDTH and isinstance(value, list):
            items = (
                f"\n    {_toml(item)}," if key != "args" or item[:1] == "-" else f" {_toml(item)}," for item in value
            )
            yield f"{key} = [{comment}{''.join(items)}\n]"
        else:
            yield f"{key} = {text}{comment}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
