"""The reference model that `quality` holds a case's model against."""

from specconform._base.errors import nearest
from specconform._matrix.matrix import Case, Matrix


def reference_of(matrix: Matrix, case: Case) -> Case | None:
    """A case of that model, on the same engine if it runs there."""
    limits = case.checks.quality
    if limits.level == "off":
        return None
    cases = [other for other in matrix.cases.values() if other.model_name == limits.reference]
    return min(cases, key=lambda other: other.engine_name != case.engine_name, default=None)


def validate_references(matrix: Matrix) -> None:
    by_group: dict[str, str] = {}
    for case in matrix.cases.values():
        if (limits := case.checks.quality).level == "off":
            continue
        name, cause = limits.reference, None
        if name is None:
            cause = f"is missing: name the model that {case.model_name} is to be scored against"
        elif name not in matrix.file.models:
            cause = f"there is no model {name!r}; {nearest(name, matrix.file.models)}"
        elif by_group.setdefault(case.group, name) != name:
            cause = f"the cases of {case.group} share a baseline, so they need the same reference"
        elif (reference := reference_of(matrix, case)) and any(
            reference_of(matrix, other) for other in matrix.cases.values() if other.group == reference.group
        ):
            cause = f"{name} has a reference of its own; name that one"
        if cause:
            tables = (
                ("cases", each) for each, own in matrix.file.cases.items() if own.checks.quality.reference == name
            )
            raise matrix.source.error(cause, *(next(tables, ()) if name else ()), "checks", "quality", "reference")
