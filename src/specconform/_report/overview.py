"""What Allure shows of a whole run: its metadata, and the metrics whose trends it follows."""

import contextlib
import json
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.folders import write_atomically
from specconform._base.wording import inert
from specconform._evidence.folder import outcome_of
from specconform._report import brief, logs, names
from specconform.checks._shared.reporting import FinishedRun
from specconform.checks._shared.spec import all_checks


def write(folder: Path, run: FinishedRun) -> None:
    results, verdict = folder / "allure-results", run.verdict
    outcome = f"{outcome_of(verdict).lower()}: {verdict.summary}"
    facts = {"Verdict": outcome, "Engines": ", ".join(brief.of(run).engines), **names.facts(run)}
    _attach(folder, run)
    with contextlib.suppress(InputError):  # a full disk has cut a result short, and `report` will say so
        logs.attach(folder, run)
    lines = (f"{key}={' '.join(inert(value).replace(chr(92), '/').split())}\n" for key, value in facts.items())
    write_atomically(results / "environment.properties", "".join(lines))
    trends = []
    for result in verdict.results:
        for metric, (title, unit, better, scale) in names.report_of(result.check).trends.items():
            if isinstance(value := result.metrics.get(metric), int | float):
                key = f"{result.case} {names.name_of(result)} {metric}"
                label = f"{title}, {names.workload_of(result)}" if result.workload else title
                trends.append(
                    {"id": key, "key": key, "value": round(value * scale, 3), "start": 0, "stop": 0}
                    | {"title": label, "unit": unit, "better": better, "group": result.case, "groupTitle": result.case}
                )
    write_atomically(results / "performance.json", json.dumps(trends))


def _attach(folder: Path, run: FinishedRun) -> None:
    results, listed = folder / "allure-results", []
    for stem, each in (entry for check in all_checks().values() for entry in check.report.attachments(run).items()):
        write_atomically(results / (source := f"{stem}-attachment.{each.extension}"), str(each.body))
        listed.append({"name": each.name, "source": source, "type": each.media_type})
        if each.extension == "csv":  # for programs, beside the verdict
            write_atomically(folder / each.name, str(each.body))
    if listed:
        write_atomically(results / "run-globals.json", json.dumps({"attachments": listed, "errors": []}))
