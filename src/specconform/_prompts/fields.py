"""Reads the fields of a row, and says what is wrong with them."""

from typing import Any, TypeVar

T = TypeVar("T")

_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false", type(None): "missing or null"}


class BadRow(Exception):
    """The row is malformed, which stops the run. The caller adds the file and the place."""


class Unusable(Exception):
    """The row is well formed but holds no prompt for us. It is counted under this reason."""


def expect(value: Any, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise BadRow(f"{what} should be {_KINDS[kind]}, but is {_KINDS.get(type(value), 'a number')}")
    return value


def fields_of(value: Any, what: str) -> dict[str, Any]:
    """An object's fields by lower-case name. Nulls are left out: exports fill absent columns with them."""
    return {key.strip().lower(): item for key, item in expect(value, dict, what).items() if item is not None}


def first_of(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if name in fields), None)


def filled(value: Any, what: str) -> str:
    text = expect(value, str, what)
    if not text.strip():
        raise Unusable("empty")
    return str(text)
