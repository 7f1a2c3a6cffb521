"""Keeps credentials out of everything that a run writes or prints."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

MASK = "***"
_SECRET_NAME = re.compile(
    r"(^|[_.-])(TOKEN|KEY|API[_-]?KEYS?|KEY[_-]ID|PAT|PASS|PASSWORD|PASSWD|CREDENTIALS?|AUTH|AUTHORIZATION|SIG|SIGNATURE)$"
    r"|[_-]PWD$|^-hft$",
    re.IGNORECASE,
)
# Whole words only: BACKEND_TOKEN and DEVELOPER_TOKEN are secrets. So may IMAGE_TOKEN be, in a variable's capitals.
_ORDINARY_NAME = re.compile(
    r"(^|[_.-])((?i:(bos|eos|eot|pad|unk|sep|cls|per|implicit)[_-]token)|(mask|start|end|stop|image)[_-]token)$"
)
_KNOWN_KEY = (
    r"hf_[A-Za-z0-9]{20,}|sk-[\w-]{0,40}[A-Za-z0-9]{16}[\w-]*"
    r"|(?:nvapi|glpat)-[\w-]{16,}|gh[pousr]_\w{20,}|AKIA[A-Z0-9]{16}"
)
# Keys of well-known makes, under whatever name, and a header's value.
SHAPES = re.compile(rf"\b(?:{_KNOWN_KEY})|(?<=Bearer[ =])[\w.~+/=-]{{12,}}")
_IN_JSON = re.compile(r'"([\w-]+)"\s*:\s*"([^"<\s]{8,})"')
_LOOKUP = re.compile(r"(^|cache_|weights?_|sort_|config_)key$")  # in JSON, a key into a table
_SWITCH = re.compile(r"[01]?|true|false|on|off|yes|no|none|auto|(en|dis)abled", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# Masking shorter values ("1", "true") would wreck every log, and hide nothing.
_SHORTEST = 6
# Names by which stored things find each other. A variable such as CACHE_KEY may well hold a part of one.
_IDENTIFIERS = frozenset(("id", "case", "check", "workload", "baseline", "covers", "prompt_id", "log", "matrix_path"))
_BASELINE_ID = re.compile(r"[a-z0-9._+-]+-baseline(-\d+)?")


def is_secret_name(name: str) -> bool:
    return "SECRET" in name.upper() or bool(_SECRET_NAME.search(name) and not _ORDINARY_NAME.search(name))


def _is_secret(name: str, value: str) -> bool:
    is_folder = name.endswith("PWD") and value.startswith("/")
    return is_secret_name(name) and not is_folder and not _SWITCH.fullmatch(value)


def _inside(text: str) -> list[str]:
    named = [value for name, value in _IN_JSON.findall(text) if is_secret_name(name) and not _LOOKUP.search(name)]
    return [*_URL_PASSWORD.findall(text), *SHAPES.findall(text), *named]


def secrets_in_variables(variables: Mapping[str, str]) -> list[str]:
    named = [value for name, value in variables.items() if _is_secret(name, value)]
    return named + [found for value in variables.values() for found in _inside(value)]


def secrets_in_arguments(arguments: Sequence[str]) -> list[str]:
    """The values of flags such as `--api-key X` and `--hf-token=X`, and those in URLs and JSON."""
    found = [each for argument in arguments for each in _inside(argument)]
    flag = ""
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if argument.startswith("-"):
            flag = name
        if equals and is_secret_name(name):
            found.append(value)
        elif not argument.startswith("-") and is_secret_name(flag):
            found.append(argument)
    return [each for each in found if not _SWITCH.fullmatch(each)]


def ambient_secrets() -> list[str]:
    """What the environment and the model hub's token file hold."""
    found = secrets_in_variables(os.environ)
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
    with contextlib.suppress(OSError, UnicodeError):
        found.append(Path(os.environ.get("HF_TOKEN_PATH") or Path(home, "token")).read_text().strip())
    return found


def _identifies(key: object, value: object) -> bool:
    # An excerpt has a "baseline" too, and that one is model output.
    return key in _IDENTIFIERS and (key != "baseline" or bool(_BASELINE_ID.fullmatch(str(value))))


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        longest_first = sorted({secret for secret in secrets if len(secret) >= _SHORTEST}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if longest_first else None

    def text(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def data(self, value: Any) -> Any:
        """The same JSON-like value, with its text masked."""
        if self._pattern is None:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {key: item if _identifies(key, item) else self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return value
