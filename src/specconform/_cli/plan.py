"""`specconform plan`: what a run would boot."""

import json
from collections.abc import Iterator
from pathlib import Path

from specconform._base.wording import inert, plural
from specconform._matrix.matrix import Case, Matrix
from specconform._runner import plan, validation
from specconform._runner.options import Options, load_matrix
from specconform.checks._shared.spec import all_checks
from specconform.engines.engine import Engine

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
        launcher = plan.launcher_class(matrix, cases[0])()
        for name, adapter in _servers(matrix, group, cases):
            lines += [f"  {name}", f"    {launcher._describe(adapter, redactor)}"]
            boots += launcher.starts_servers
        if plan.baseline(matrix, cases[0]).lowers_limits and launcher.starts_servers and _compared(cases):
            lines.append("    with the context and sequence limits that the speculative servers report")
    lacking = [problem for case in matrix.cases.values() for problem in validation.missing(matrix, case)]
    lacking += [
        str(matrix.source.error(f"{matrix.local(workload.path)} does not exist", "workloads", name, "path"))
        for name, workload in matrix.workloads.items()
        if workload.path and not matrix.local(workload.path).exists()
    ]
    lines += ["", *(f"not on this machine: {problem}" for problem in dict.fromkeys(lacking))]
    lines += [f"note: {note}" for note in validation.notes(matrix)]
    lines += [f"will fail: {floor}" for floor in validation.certain_failures(matrix)]
    lines.append(f"{plural(len(matrix.cases), 'case')}, {plural(boots, 'boot')}")
    return inert("\n".join(lines))


def _compared(cases: list[Case]) -> bool:
    checks = [name for name, check in all_checks().items() if check.baseline_probe]
    return any(case.checks.of(name).level != "off" for case in cases for name in checks)


def _servers(matrix: Matrix, group: str, cases: list[Case]) -> Iterator[tuple[str, Engine]]:
    for case in cases:
        yield case.id, plan.speculative(matrix, case)
    if _compared(cases):
        yield f"{group}-baseline", plan.baseline(matrix, cases[0])
