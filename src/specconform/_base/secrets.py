"""Keeps credentials out of everything that a run writes or prints."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

MASK = "***"
_SECRET_NAME = re.compile(r"(^|[_-])(TOKEN|KEY|APIKEY|PAT|PASSWORD|PASSWD|CREDENTIALS?)$|SECRET", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# Masking shorter values ("1", "true") would wreck every log, and hide nothing.
_SHORTEST = 6
# Names by which stored things find each other. A variable such as CACHE_KEY may well hold a part of one.
_IDENTIFIERS = frozenset(("id", "case", "check", "workload", "baseline", "covers", "prompt_id", "log", "matrix_path"))
_BASELINE_ID = re.compile(r"[a-z0-9._+-]+-baseline(-\d+)?")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def secrets_in_variables(variables: Mapping[str, str]) -> list[str]:
    named = [value for name, value in variables.items() if is_secret_name(name)]
    return named + [password for value in variables.values() for password in _URL_PASSWORD.findall(value)]


def secrets_in_arguments(arguments: Sequence[str]) -> list[str]:
    """The values of flags such as `--api-key X` and `--hf-token=X`, and passwords in URLs."""
    found = [password for argument in arguments for password in _URL_PASSWORD.findall(argument)]
    flag = ""
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if argument.startswith("-"):
            flag = name
        if equals and is_secret_name(name):
            found.append(value)
        elif not argument.startswith("-") and is_secret_name(flag):
            found.append(argument)
    return found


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
