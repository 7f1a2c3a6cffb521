"""`specconform plan`: what a run would boot, and what it would cost."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from specconform._base.folders import typed_path
from specconform._base.wording import duration, inert, listed, plural
from specconform._evidence.work import Work
from specconform._matrix.matrix import Case, Matrix
from specconform._runner import plan, validation
from specconform._runner.cost import forecast
from specconform._runner.cost.speeds import LikeRun
from specconform._runner.options import Options, load_matrix
from specconform.checks._shared.spec import all_checks
from specconform.engines.engine import Engine

_CACHE = "SPECCONFORM_CACHE"
_MOST_JOBS = 256  # in one job matrix of GitHub Actions


def job_matrix(matrix_file: str | None) -> str:
    matrix = load_matrix(Options(here=Path.cwd(), matrix=matrix_file))
    if len(groups := list(plan.groups(matrix))) > _MOST_JOBS:
        raise matrix.source.error(f"has {len(groups)} groups, and GitHub runs at most {_MOST_JOBS} jobs; split it")
    return json.dumps({"shard": groups})


def describe(matrix_file: str | None, like_run: str | None = None) -> str:
    matrix = load_matrix(Options(here=Path.cwd(), matrix=matrix_file))
    like = None if like_run is None else LikeRun(typed_path(Path.cwd(), like_run))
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
        if launcher.starts_servers and (gpus := plan.gpu_count(matrix, cases)):
            lines.append(f"  on {plural(gpus, 'GPU')}")
    lines += ["", *_cost(matrix, like)]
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


@contextlib.contextmanager
def _temporary_cache() -> Iterator[None]:
    """A plan leaves nothing behind."""
    before = os.environ.get(_CACHE)
    with tempfile.TemporaryDirectory() as os.environ[_CACHE]:
        try:
            yield
        finally:
            del os.environ[_CACHE]
            os.environ.update({} if before is None else {_CACHE: before})


def _cost(matrix: Matrix, like: LikeRun | None) -> Iterator[str]:
    with _temporary_cache():
        cost = forecast.of_matrix(matrix, like)
    width = max(map(len, ["check", *cost.work]))

    def row(name: str, work: Work | None, seconds: float) -> str:
        counts = (work.requests, work.prompt_tokens, work.output_tokens) if work else ()
        return f"{name:{width}}{''.join(f'{count:15,.0f}' for count in counts):45}" + f"{seconds / 60:9.1f}" * bool(
            like
        )

    yield f"{'check':{width}}{'requests':>15}{'prompt tokens':>15}{'output tokens':>15}" + "  minutes" * bool(like)
    for check in (check for check in all_checks() if check in cost.work):
        yield row(check, cost.work[check], cost.seconds[check])
    if like:
        yield row("boots", None, cost.boot_seconds)
    yield row("all", sum(cost.work.values(), Work()), cost.all_seconds)
    thinking = " that thinks" if any(traits.thinks for traits in cost.traits.values()) else ""
    yield f"for both arms of a healthy server{thinking}, whose results are clear at the first look"
    for check, work in cost.work.items():
        if work.seconds and not work.requests:
            yield f"{check} sends as much as it can in {duration(work.seconds)}"
    if cost.unknown:
        yield f"not counted, since only a run can tell: {', '.join(sorted(cost.unknown))}"
    if not like:
        yield "for minutes, give --like and a stored run from the same kind of machine"
        return
    on_gpus = f", or {cost.gpu_seconds / 60:,.0f} GPU minutes," if cost.gpu_seconds else ""
    yield f"time: about {duration(cost.all_seconds)}{on_gpus} at the speeds of {like.folder.path}, without downloads"
    models = {case.model.path: like.nearest(case).model.path for case in matrix.cases.values()}
    if like.device != matrix.file.device:
        yield f"note: that run had device = {like.device!r}, so its speeds say little"
    elif others := [path for path, theirs in models.items() if path != theirs]:
        yield f"note: that run did not serve {listed(others)}, whose speed may differ"


def _compared(cases: list[Case]) -> bool:
    checks = [name for name, check in all_checks().items() if check.baseline_probe]
    return any(case.checks.of(name).level != "off" for case in cases for name in checks)


def _servers(matrix: Matrix, group: str, cases: list[Case]) -> Iterator[tuple[str, Engine]]:
    for case in cases:
        yield case.id, plan.speculative(matrix, case)
    if _compared(cases):
        yield f"{group}-baseline", plan.baseline(matrix, cases[0])
