"""The other ways to write a flag of llama-server: its aliases, its variables and its config file."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from specconform._base.text import read_text
from specconform.engines.arguments import MAX_FILE_BYTES, Flag

CONTEXT = "--ctx-size", "-c"
SLOTS = "--parallel", "-np"
DRAFTER = "--model-draft", "-md", "--spec-draft-model"
CUT_OFF = "--draft-p-min", "--spec-draft-p-min"
DRAFTER_REPO = "--spec-draft-hf", "--hf-repo-draft", "-hfd", "-hfrd"
SPECULATIVE_PRESETS = "--spec-default", "--fim-qwen-7b-spec", "--fim-qwen-14b-spec"
MODEL_PRESET = re.compile(r"--(?!spec-)[\w.-]+-(default|spec)")
SIZES = (
    *("--draft", "--draft-n", "--draft-max", "--spec-draft-n-max"),
    *("--spec-ngram-size-m", "--spec-ngram-simple-size-m"),
)
# Most variables are LLAMA_ARG_ and the name of a long flag. Of those that matter to us, these are not.
_IRREGULAR = {
    "LLAMA_API_KEY": "--api-key",
    "LLAMA_ARG_BATCH": "--batch-size",
    "LLAMA_ARG_HFD_REPO": "--hf-repo-draft",
    "LLAMA_ARG_N_PARALLEL": "--parallel",
    "LLAMA_ARG_SPEC_DRAFT_HF_REPO": "--spec-draft-hf",
}
_INI_LINE = re.compile(r"\s*(?:\[\s*(?P<section>[^]]*?)\s*\]|(?P<key>[\w.-]+)\s*=\s*(?P<value>[^;#]*))")


def flags_of_variables(variables: Mapping[str, str]) -> Iterator[Flag]:
    for name, value in variables.items():
        if flag := _flag_of(name):
            yield Flag(flag, value, "env", name)


def read_ini(path: Path) -> Iterator[Flag]:
    """What applies to every model: `[*]`, then the default section. A key is a flag without dashes, or a variable."""
    sections: dict[str, list[Flag]] = {"*": [], "default": []}
    section = "default"  # configparser would refuse these first lines, and take an indented key for part of a value
    for line in filter(None, map(_INI_LINE.match, read_text(path, MAX_FILE_BYTES).splitlines())):
        if (key := line["key"]) is None:
            section = line["section"] or "default"
        elif section in sections:
            short = len(key) <= len("ngld") and key not in ("host", "port")
            flag = _flag_of(key) or f"{'-' if short else '--'}{key}"
            sections[section].append(Flag(flag, line["value"].strip(), "args", str(path), in_file=True))
    yield from (*sections["*"], *sections["default"])


def _flag_of(variable: str) -> str | None:
    name = variable.removeprefix("LLAMA_ARG_")
    return _IRREGULAR.get(variable) or (f"--{name.lower().replace('_', '-')}" if name != variable else None)
