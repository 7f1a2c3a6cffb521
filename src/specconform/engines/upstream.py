"""Public reports of engine bugs, and the findings that look like them."""

import functools
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from specconform._evidence.run import ServerSettings


@dataclass(frozen=True)
class Bug:
    engine: str
    versions: Sequence[str]
    findings: Mapping[str, Sequence[str]]  # globs of codes, by check
    report: str
    url: str
    affects: str
    workaround: str
    methods: Sequence[str] = ()
    settings: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.report} ({self.url}). It affects {self.affects}. Workaround: {self.workaround}"

    def is_in(self, version: str) -> bool:
        first, last = map(_numbers, self.versions)
        return first <= _numbers(version)[: len(last)] <= last


@functools.cache
def bugs() -> list[Bug]:
    table = tomllib.loads(Path(__file__).with_name("upstream_bugs.toml").read_text(encoding="utf-8"))
    return [Bug(**entry) for entry in table["bugs"]]


def lookalike(
    engine: str, versions: Sequence[str], method: str, settings: ServerSettings, check: str, code: str
) -> Bug | None:
    for bug in bugs():
        if (
            bug.engine == engine
            and any(map(bug.is_in, versions))
            and method in (bug.methods or [method])
            and all(fnmatchcase(settings.other.get(key, ""), value) for key, value in bug.settings.items())
            and any(fnmatchcase(code, pattern) for pattern in bug.findings.get(check, ()))
        ):
            return bug
    return None


def _numbers(version: str) -> tuple[int, ...]:
    """Such as (0, 26, 1) for 0.26.1rc1, and (9222,) for b9222-3c585b3."""
    found = re.search(r"\d{1,9}(\.\d{1,9})*", version)
    return tuple(map(int, found[0].split("."))) if found else ()
