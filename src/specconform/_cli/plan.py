"""`specconform plan`: what a run would boot."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from specconform._base.secrets import Redactor
from specconform._base.wording import inert, plural
from specconform._engines.recipe import Recipe
from specconform._matrix.matrix import Case, Matrix
from specconform._probes import PROBES
from specconform._runner import plan, validation
from specconform._runner.run import Options, load_matrix

_PORT = "$PORT"
_MOST_JOBS = 256  # in one job matrix of GitHub Actions


def job_matrix(matrix_file: str | None) -> str:
    matrix = load_matrix(Options(here=Path.cwd(), matrix=matrix_file))
    if len(groups := list(plan.groups(matrix))) > _MOST_JOBS:
        raise matrix.source.error(f"has {len(groups)} groups, and GitHub runs at most {_MOST_JOBS} jobs; split it")
    return json.dumps({"shard": groups})


def describe(matrix_file: str | None) -> str:
    matrix = load_matrix(Options(here=Path.cwd(), matrix=matrix_file))
    lines = [f"{matrix.source.path}: {matrix.file.profile} profile, on {matrix.file.device}"]
    sources = (f"{name} = {workload.path or workload.dataset}" for name, workload in matrix.workloads.items())
    lines.append(f"prompts: {'; '.join(sources)}")
    boots, redactor = 0, plan.redactor_for(matrix)
    for group, cases in plan.groups(matrix).items():
        lines += ["", f"group {group}"]
        for name, recipe in _servers(matrix, group, cases):
            lines += [f"  {name}", f"    {_command(recipe, redactor)}"]
            boots += not recipe.deployment.engine.url
        if plan.baseline(matrix, cases[0]).lowers_limits and not cases[0].engine.url and _compared(cases):
            lines.append("    with the context and sequence limits that the speculative servers report")
    lacking = [problem for case in matrix.cases.values() for problem in validation.missing(matrix, case)]
    lacking += [
        str(matrix.source.error(f"{matrix.local(workload.path)} does not exist", "workloads", name, "path"))
        for name, workload in matrix.workloads.items()
        if workload.path and not matrix.local(workload.path).exists()
    ]
    lines += ["", *(f"not on this machine: {problem}" for problem in dict.fromkeys(lacking))]
    doomed = (floor for case in matrix.cases.values() for floor in validation.unreachable_floors(matrix, case))
    lines += [f"will fail: {floor}" for floor in dict.fromkeys(doomed)]
    lines.append(f"{plural(len(matrix.cases), 'case')}, {plural(boots, 'boot')}")
    return inert("\n".join(lines))


def _compared(cases: list[Case]) -> bool:
    return any(
        case.checks.of(name).level != "off" for case in cases for name, probe in PROBES.items() if probe.on_baseline
    )


def _servers(matrix: Matrix, group: str, cases: list[Case]) -> Iterator[tuple[str, Recipe]]:
    for case in cases:
        yield case.id, plan.speculative(matrix, case)
    if _compared(cases):
        yield f"{group}-baseline", plan.baseline(matrix, cases[0])


def _command(recipe: Recipe, redactor: Redactor) -> str:
    engine = recipe.deployment.engine
    if engine.url:
        return redactor.text(
            f"already running at {engine.url if recipe.deployment.speculation else engine.baseline_url}"
        )
    words = [f"{name}={shlex.quote(value)}" for name, value in redactor.data(recipe.environment()).items()]
    words += [word if word == _PORT else shlex.quote(word) for word in redactor.data(plan.command_line(recipe, _PORT))]
    return (f"in {engine.image}: " if engine.image else "") + " ".join(words)
