"""The kinds of value that a matrix holds, forgiving about letter case and strict about the rest."""

import contextlib
import re
from typing import Annotated, Any, TypeVar, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

from specconform._base.errors import nearest

T = TypeVar("T")

_UNITS = {"b": 1, "mb": 10**6, "gb": 10**9, "tb": 10**12, "mib": 2**20, "gib": 2**30, "tib": 2**40}


class KeyProblem(ValueError):
    """A problem with one key of a table, so that the message can point at that key's line."""

    def __init__(self, message: str, *keys: str | int) -> None:
        super().__init__(message)
        self.keys = keys


def lower_keys(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise KeyProblem("is given twice, in different letter case", key)
        lowered[key.lower()] = value
    return lowered


class Table(BaseModel):
    # Not strict: a number may stand in quotes, as it must when it comes from a variable.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        table = lower_keys(table)
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise KeyProblem(f"unknown key; {nearest(key, cls.model_fields)}", key)
            kind = cls.model_fields[key].annotation
            if isinstance(table[key], bool) and bool not in (kind, *get_args(kind)):
                raise KeyProblem("takes a value, not true or false", key)
        return table


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _as_glob(value: Any) -> Any:
    if isinstance(value, float):  # 0.30 would be read as 0.3
        raise ValueError("a version needs quotes")
    return _lower(_as_text(value))


def _check_argument(argument: str) -> str:
    if flag := re.match(r"--?[a-zA-Z][\w.-]*(?=\s)", argument):
        raise ValueError(f'a flag and its value are two entries: "{flag[0]}", "..."')
    return argument


def _check_url(url: str) -> str:
    with contextlib.suppress(ValueError):  # its message could quote a password
        if (parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise ValueError("is not an address such as http://HOST:8000")


def _check_names(table: dict[str, T]) -> dict[str, T]:
    for name in table:
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
            raise KeyProblem("a name is up to 64 letters, digits, '.', '_' and '-': it becomes a folder's name", name)
    return table


def _parse_size(value: Any) -> int:
    match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*([a-z]+)\s*", value.lower()) if isinstance(value, str) else None
    if not match or match[2] not in _UNITS:
        raise ValueError(f'{value!r} is not a size; write one with its unit, such as "70 GiB" or "3.5 GB"')
    return round(float(match[1]) * _UNITS[match[2]])


def _check_share(value: float) -> float:
    if not 0 <= value <= 1:
        hint = f"; for {value:g}% write {value / 100:g}" if 1 < value <= 100 else ""
        raise ValueError(f"{value:g} is not a share between 0 and 1{hint}")
    return value


Lower = BeforeValidator(_lower)
Name = Annotated[str, Lower]
Text = Annotated[str, BeforeValidator(_as_text)]
Glob = Annotated[str, BeforeValidator(_as_glob), Field(min_length=1)]
Argument = Annotated[Text, AfterValidator(_check_argument)]
Url = Annotated[str, AfterValidator(_check_url)]
Count = Annotated[int, Field(ge=1, le=10**7)]
Seconds = Annotated[float, Field(gt=0, le=10**6)]
Share = Annotated[float, AfterValidator(_check_share)]
Size = Annotated[int, BeforeValidator(_parse_size), PlainSerializer(lambda count: f"{count} B")]
OneOrMore = Annotated[list[T], BeforeValidator(_as_list), Field(min_length=1)]
Counts = Annotated[OneOrMore[Annotated[int, Field(ge=1, le=4096)]], AfterValidator(lambda counts: sorted(set(counts)))]
Rates = Annotated[OneOrMore[Annotated[float, Field(ge=0.001, le=10**4)]], AfterValidator(lambda of: sorted(set(of)))]
Named = Annotated[dict[str, T], BeforeValidator(lower_keys), AfterValidator(_check_names)]
