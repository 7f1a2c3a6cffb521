"""`specconform.paired`: a fixture that holds what one function returned on both arms."""

import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from specconform._base.errors import InputError
from specconform._probing.job import PairedFunction
from specconform._probing.server import Server

_ATTRIBUTE = "_specconform_paired"
_sources: dict[str, Path] = {}  # by the name that a function's data is stored under


def paired(function: Callable[[Server], Any]) -> Any:
    """Makes a fixture whose value is a `Pair`. The function is called once on each arm, while that server is up."""
    name, code = getattr(function, "__name__", "?"), getattr(function, "__code__", None)
    special = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    place = f"{code.co_filename}, line {code.co_firstlineno}: " if code else ""
    if code is None or code.co_flags & special or len(inspect.signature(function).parameters) != 1:
        raise InputError(f"{place}{name} must be a plain function that takes the server alone, and returns its data")
    source = Path(inspect.getfile(inspect.unwrap(function)))
    stored_as = re.sub(r"[^\w.]", "_", f"paired.{source.stem}.{function.__qualname__}")
    # Two functions under one name would be given each other's data.
    if "<" in function.__qualname__ or _sources.setdefault(stored_as, source.resolve()) != source.resolve():
        raise InputError(f"{place}{name} must be a top-level function, with a name that no other {source.name} pairs")
    wrapped = PairedFunction(stored_as, hashlib.sha256(source.read_bytes()).hexdigest()[:16], function)

    def fixture(request: pytest.FixtureRequest, spec_case: str) -> Any:
        return worker_of(request).pair(spec_case, wrapped)

    fixture.__doc__ = function.__doc__
    setattr(fixture, _ATTRIBUTE, wrapped)
    return pytest.fixture(fixture, name=name)


def paired_functions(item: object) -> list[PairedFunction]:
    """Those that a test uses, directly or through another fixture."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values()
    return [found for each in definitions if (found := getattr(each[-1].func, _ATTRIBUTE, None))]


def worker_of(request: Any) -> Any:
    return request.config.pluginmanager.get_plugin("specconform-worker")
