"""YAML, with messages that name the place and quote nothing, since any line may hold a secret."""

import re
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from specconform._base.errors import InputError

T = TypeVar("T")
S = TypeVar("S", bound="Section")
OneOrList = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
_HINTS = {
    r"(?m)^```": "leave out the Markdown fence",
    r"(?m)^ *\t": "indent with spaces, not tabs",
    "[\u00a0\u200b\u202f]": "the file holds a no-break or invisible space; type it again",
}


class _TextLoader(yaml.SafeLoader):
    """Keeps `0.90`, `on` and `8000:80` as they were typed, and passes over tags such as compose's `!override`."""


def _untagged(loader: yaml.SafeLoader, node: yaml.Node) -> object:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value


for _kind in ("bool", "int", "float", "timestamp", "value"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", _untagged)
_TextLoader.add_multi_constructor("!", lambda loader, _, node: _untagged(loader, node))


def load(text: str, file: str, as_text: bool = True) -> list[Any]:
    try:
        return [each for each in yaml.load_all(text, _TextLoader if as_text else yaml.SafeLoader) if each is not None]
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = str(getattr(error, "problem", "it holds a character or a value that YAML forbids"))
        hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, text))
        cause = next(hints, problem.partition(" '")[0].removesuffix(", but got"))
        raise InputError(f"{file}{f', line {mark.line + 1}' if mark else ''}: is not valid YAML: {cause}") from None


class Section(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, table: Any) -> Any:
        return {key: value for key, value in table.items() if value is not None} if isinstance(table, dict) else table


def section(kind: type[S], table: object, place: str) -> S:
    try:
        return kind.model_validate(table)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        keys = ".".join(str(key) for key in problem["loc"] if "[" not in str(key) and key != "str")
        cause = "should be a mapping" if problem["type"] == "model_type" else problem["msg"].removeprefix("Input ")
        raise InputError(f"{place}: {f'{keys}: ' if keys else ''}{cause}") from None


def at(table: object, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
