"""The keys of `[checks.quality]`, and the sample sizes."""

from specconform._base.errors import nearest
from specconform._matrix.checks import CheckSettings
from specconform._matrix.matrix import Case, Matrix
from specconform._matrix.profiles import PerProfile
from specconform._matrix.values import Name, Share

PROMPT_SALT = 0
PROMPTS = PerProfile(quick_on_cpu=12, quick=32, standard=64, thorough=128)


class QualitySettings(CheckSettings):
    traffic_keys = ("reference",)

    reference: Name | None = None
    min_agreement: Share = 0.8


def reference_of(matrix: Matrix, case: Case) -> Case | None:
    """A case of that model, on the same engine if it runs there."""
    limits = case.settings(QualitySettings)
    if limits.level == "off":
        return None
    cases = [other for other in matrix.cases.values() if other.model_name == limits.reference]
    return min(cases, key=lambda other: other.engine_name != case.engine_name, default=None)


def validate_references(matrix: Matrix) -> None:
    by_group: dict[str, str] = {}
    for case in matrix.cases.values():
        if (limits := case.settings(QualitySettings)).level == "off":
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
            by_case = list(matrix.check_tables())[1:]
            tables = (keys for keys, checks in by_case if name and vars(checks.of("quality"))["reference"] == name)
            raise matrix.source.error(cause, *next(tables, ("checks",)), "quality", "reference")
