"""What Allure shows of a whole run: its metadata, and the metrics whose trends it follows."""

import json
from pathlib import Path

from specconform._base.folders import write_atomically
from specconform._base.wording import inert
from specconform._report import logs, names, time_spent
from specconform.checks._shared.reporting import FinishedRun
from specconform.checks._shared.spec import all_checks

_ADVICE_SHOWN = 5


def write(folder: Path, run: FinishedRun) -> None:
    results, manifest, verdict, servers = folder / "allure-results", run.manifest, run.verdict, run.servers
    facts = {
        "Verdict": f"{verdict.verdict}: {verdict.summary}",
        "Recorded": manifest.started + (", and replayed since" if verdict.replayed else ""),
        "Hardware": names.hardware_text(manifest.hardware),
        "Boots": str(sum(len(server.boots) for server in servers)),
        "specconform": manifest.specconform,
        "Engines": ", ".join(dict.fromkeys(server.settings.version for server in servers if server.settings)),
        **{f"Prompts.{name}": label for name, label in names.prompt_sets(servers).items()},
    }
    if spent := time_spent.line(run):
        facts["Time"] = spent.removeprefix("time: ")
    facts |= {f"Advice.{number}": line for number, line in enumerate(names.advice(run)[:_ADVICE_SHOWN], start=1)}
    _attach(folder, run)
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
