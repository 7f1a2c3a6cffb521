"""Read a wheel's Python source as syntax trees. Nothing in the wheel is imported or run."""

import ast
import functools
import re
import zipfile
from collections.abc import Iterable, Iterator

Trees = ast.AST | Iterable[ast.AST]
HTTP_DECORATORS = {"get", "post", "put", "delete", "api_route"}


class Wheel:
    def __init__(self, archive: zipfile.ZipFile, package: str) -> None:
        self._texts = {
            name.removeprefix(f"{package}/"): archive.read(name).decode()
            for name in sorted(archive.namelist())
            if name.startswith(f"{package}/") and name.endswith(".py")
        }
        self._parse = functools.cache(ast.parse)

    def modules(self, path: str, containing: str = "") -> list[ast.Module]:
        """Modules whose path starts with the pattern `path`. Files move between releases, so search by content."""
        texts = (text for name, text in self._texts.items() if re.match(path, name) and containing in text)
        return [self._parse(text) for text in texts]

    def classes(self, path: str, name: str) -> list[ast.ClassDef]:
        return [node for node in nodes(self.modules(path, f"class {name}"), ast.ClassDef) if node.name == name]

    def functions(self, path: str, name: str) -> list[ast.AST]:
        found = nodes(self.modules(path, f"def {name}("), ast.FunctionDef | ast.AsyncFunctionDef)
        return [node for node in found if node.name == name]

    def fields(self, path: str, name: str) -> dict[str, ast.expr]:
        """A class's annotated fields, with those that it inherits from classes under `path`."""
        found = {}
        for definition in self.classes(path, name)[:1]:
            for base in definition.bases:
                found |= self.fields(path, ast.unparse(base))
            found |= own_fields(definition)
        return found

    def nested_fields(self, path: str, *names: str) -> set[str]:
        """Fields of the classes, and as dotted paths those of the classes that they hold."""
        found = set()
        for name in names:
            for field, annotation in self.fields(path, name).items():
                held = {node.id for node in nodes(annotation, ast.Name)} - {name}
                found |= {field, *(f"{field}.{inner}" for inner in self.nested_fields(path, *held))}
        return found


def nodes(trees: Trees, kind) -> Iterator:
    for tree in [trees] if isinstance(trees, ast.AST) else trees:
        yield from (node for node in ast.walk(tree) if isinstance(node, kind))


def literals(expressions: Iterable[ast.expr | None]) -> list[str]:
    return [node.value for node in expressions if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def strings(trees: Trees) -> set[str]:
    return set(literals(nodes(trees, ast.Constant)))


def calls(trees: Trees, *names: str) -> list[ast.Call]:
    return [call for call in nodes(trees, ast.Call) if ast.unparse(call.func).rpartition(".")[2] in names]


def keywords(call: ast.Call) -> dict[str | None, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords}


def own_fields(definition: ast.ClassDef) -> dict[str, ast.expr]:
    return {
        node.target.id: node.annotation
        for node in definition.body
        if isinstance(node, ast.AnnAssign)
        and not node.target.id.startswith("_")
        and "ClassVar" not in ast.unparse(node.annotation)
    }


def assignments(trees: Trees) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in nodes(trees, ast.Assign | ast.AnnAssign):
        if node.value:
            yield from ((target, node.value) for target in getattr(node, "targets", None) or [node.target])


def dict_keys(trees: Trees) -> set[str]:
    return {key for node in nodes(trees, ast.Dict) for key in literals(node.keys)}


def keys_written(trees: list[ast.AST], *variables: str) -> set[str]:
    """Literal keys put into the named dictionaries, by display, subscript or update."""
    found = set()
    for target, value in assignments(trees):
        if isinstance(target, ast.Subscript) and ast.unparse(target.value) in variables:
            found.update(literals([target.slice]))
        elif isinstance(value, ast.Dict) and ast.unparse(target) in variables:
            found.update(literals(value.keys))
    for call in calls(trees, "update"):
        if ast.unparse(call.func).removesuffix(".update") in variables:
            found.update(key for node in call.args if isinstance(node, ast.Dict) for key in literals(node.keys))
    return found


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def with_negations(flags: Iterable[str]) -> set[str]:
    return {form for name in flags for form in ([name, f"--no-{name[2:]}"] if name.startswith("--") else [name])}


def declared_flags(call: ast.Call) -> set[str]:
    """The spellings that one argparse declaration accepts."""
    flags = {name for name in literals(call.args) if name.startswith("-")}
    return with_negations(flags) if "BooleanOptionalAction" in ast.unparse(call) else flags


def routes(modules: list[ast.Module]) -> set[str]:
    functions = nodes(modules, ast.FunctionDef | ast.AsyncFunctionDef)
    declarations = calls([each for function in functions for each in function.decorator_list], *HTTP_DECORATORS)
    declarations += calls(modules, "Mount", "add_api_route")
    return {path for call in declarations for path in strings(call.args[:1]) if path.startswith("/")}


def metrics(modules: list[ast.Module], prefix: str) -> set[str]:
    """Names as Prometheus exposes them. A histogram appears as its _count series."""
    declared = []
    for call in nodes(modules, ast.Call):
        names = literals([*call.args[:1], keywords(call).get("name")])
        declared += [(name, ast.unparse(call.func).lower()) for name in names]
    # vLLM declares some metrics in a table and builds them in a loop.
    for target, value in assignments(modules):
        if ast.unparse(target) in {"counter_specs", "name"}:
            declared += [(name, ast.unparse(target).replace("name", "gauge")) for name in strings(value)]
    found = set()
    for name, maker in declared:
        if not re.fullmatch(rf"{prefix}:\w+", name):
            continue
        if "counter" in maker:
            found.add(name.removesuffix("_total") + "_total")
        elif "gauge" in maker:
            found.add(name)
        elif "histogram" in maker or "summary" in maker:
            found.add(f"{name}_count")
    return found
