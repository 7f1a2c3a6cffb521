"""`specconform.paired`: a fixture that holds what one function returned on both arms."""

import ast
import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from specconform._base.errors import InputError, SetupError
from specconform._probing.job import PairedFunction
from specconform._probing.server import Server
from specconform._probing.user_code import lacks_data

_ATTRIBUTE = "_specconform_paired"
_sources: dict[str, Path] = {}  # by the name that a function's data is stored under


def paired(function: Callable[[Server], Any]) -> Any:
    """Makes a fixture whose value is a `Pair`. The function is called once on each arm, while that server is up."""
    name, code = getattr(function, "__name__", "?"), getattr(function, "__code__", None)
    special = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    place = f"{code.co_filename}, line {code.co_firstlineno}: " if code else ""
    plain = inspect.isfunction(function) and not function.__code__.co_flags & special
    if not plain or len(inspect.signature(function).parameters) != 1:
        raise InputError(f"{place}{name} must be a plain function that takes the server alone, and returns its data")
    if name.startswith("test_"):
        raise InputError(
            f"{place}{name} would become a fixture and never run as a test; rename it, and let a test use it"
        )
    source = Path(inspect.getfile(inspect.unwrap(function)))
    stored_as = re.sub(r"[^\w.]", "_", f"paired.{source.stem}.{function.__qualname__}")
    # Two functions under one name would be given each other's data.
    if "<" in function.__qualname__ or _sources.setdefault(stored_as, source.resolve()) != source.resolve():
        raise InputError(f"{place}{name} must be a top-level function, with a name that no other {source.name} pairs")
    text = source.read_bytes()
    own = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef) and node.name == name)
    wrapped = PairedFunction(stored_as, _digest(text), _digest("".join(map(ast.unparse, own)).encode()), function)

    def fixture(request: pytest.FixtureRequest, spec_case: str) -> Any:
        if problem := lacks_data(name, pair := worker_of(request).pair(spec_case, wrapped)):
            raise SetupError(problem)
        return pair

    fixture.__doc__ = function.__doc__
    setattr(fixture, _ATTRIBUTE, wrapped)
    return pytest.fixture(fixture, name=name)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def paired_functions(item: object) -> list[PairedFunction]:
    """Those that a test uses, directly or through another fixture."""
    by_name = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    # A fixture may build on the one that it overrides.
    used = (each for name, found in by_name.items() for each in (found if name in found[-1].argnames else found[-1:]))
    return [function for each in used if (function := getattr(each.func, _ATTRIBUTE, None))]


def worker_of(request: Any) -> Any:
    return request.config.pluginmanager.get_plugin("specconform-worker")
