"""What every report leads with: the engine, what blocks, whether speculation pays, and what was not covered."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from specconform._base.plugins import installed
from specconform._base.wording import listed
from specconform._evidence.run import REGRESSION, ServerRecord
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case
from specconform._report import causes, coverage, names
from specconform._report.causes import Cause
from specconform.checks._shared.reporting import FinishedRun, Payoff
from specconform.checks._shared.spec import all_checks


@dataclass(frozen=True)
class Brief:
    engines: list[str]  # each with its version, after the approved run's if that was another
    approved_run: str | None
    changes: list[str]  # all else that differs from the approved run
    blocking: list[Cause]
    warnings: list[Cause]  # and known issues
    payoffs: list[Payoff]
    not_covered: list[str]


def of(run: FinishedRun) -> Brief:
    results, servers = run.verdict.results, {server.id: server for server in run.servers}
    compared = {each.case: each for each in results if each.check == REGRESSION and "approved_run" in each.metrics}
    engines: list[str] = []
    changes: dict[str, list[str]] = {}
    for case_id in dict.fromkeys(result.case for result in results):
        differences = list(compared[case_id].changes or ()) if case_id in compared else []
        if case := run.matrix.cases.get(case_id):
            engines.append(_engine(case, servers.get(case_id), differences))
        for change in differences:
            changes.setdefault(change, []).append(case_id)
    found = causes.of(results)
    warnings = (cause for cause in found if cause.status not in names.RED and not _is_in_tables(cause))
    return Brief(
        engines=list(dict.fromkeys(engines)),
        approved_run=next((str(result.metrics["approved_run"]) for result in compared.values()), None),
        changes=[text + f" (in {listed(cases)})" * (len(cases) < len(compared)) for text, cases in changes.items()],
        blocking=[cause for cause in found if cause.status in names.RED],
        warnings=causes.merged(warnings, _kind_of_warning),
        payoffs=[payoff for check in all_checks().values() for payoff in check.report.payoffs(run)],
        not_covered=list(coverage.gaps(run)),
    )


def _engine(case: Case, server: ServerRecord | None, changes: list[str]) -> str:
    """Takes the change of version out of `changes`. A packaged build may not know its own number."""
    kind, adapters = case.engine.kind or case.engine_name, installed("engines")
    title = getattr(adapters.get(kind) or adapters.get(re.sub(r"[._-]", "", kind)), "title", case.engine_name)
    version = server.settings.version if server and server.settings else None
    for key in ("engine",) * bool(case.engine.install) + ("version",) + ("image",) * (version is None):
        if change := next((each for each in changes if each.startswith(f"{key}: ")), None):
            changes.remove(change)
            return f"{title} {change.removeprefix(f'{key}: ')}"
    return f"{title} {case.engine.install or version or case.engine.image or 'of unknown version'}"


def _is_in_tables(cause: Cause) -> bool:
    return cause.status != "stale" and names.report_of(cause.results[0].check).is_in_tables(cause.results[0])


def _kind_of_warning(cause: Cause) -> object:
    """One line stands for a check's warnings of one symptom. Each known issue keeps its own."""
    if cause.status != "warn" or not cause.codes or cause.codes[0].endswith("known_issue"):
        return cause.status, cause.line
    return cause.results[0].check, cause.codes[0].partition(".")[0], cause.upstream


def fixed(results: Sequence[Result]) -> list[str]:
    """The findings of the approved run that are gone."""
    rows = (row for result in results for row in result.compared or () if row.status == "fixed")
    return list(dict.fromkeys(f"{row.metric} in {row.check}" for row in rows))
