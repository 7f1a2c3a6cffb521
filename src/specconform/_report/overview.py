"""What Allure shows of a whole run: its metadata, and the figures whose trends it follows."""

import json
from pathlib import Path

from specconform._base.folders import write_atomically
from specconform._base.wording import inert
from specconform._report import advice, names, speed_page, tables, time_spent
from specconform._report.whole import WholeRun

_ADVICE_SHOWN = 5
# figure -> (title, unit, scale, which way is better)
_TRENDS = {
    "length": ("accept length", "tokens", 1, "higher"),
    "ratio": ("cold over warm throughput", "x", 1, "higher"),
    "warm_tokens_per_s": ("warm throughput", "tokens/s", 1, "higher"),
    "speedup": ("speed-up", "x", 1, "higher"),
    "peak_bytes": ("peak memory", "MiB", 2**-20, "lower"),
}


def write(folder: Path, run: WholeRun) -> None:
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
    facts |= {f"Advice.{number}": line for number, line in enumerate(advice.lines(run)[:_ADVICE_SHOWN], start=1)}
    _attach_speeds(folder, run)
    lines = (f"{key}={' '.join(inert(value).replace(chr(92), '/').split())}\n" for key, value in facts.items())
    write_atomically(results / "environment.properties", "".join(lines))
    trends = []
    for result in verdict.results:
        for figure, (title, unit, scale, better) in _TRENDS.items():
            if isinstance(value := result.figures.get(figure), int | float):
                key = f"{result.case} {names.name_of(result)} {figure}"
                label = f"{title}, {names.workload_of(result)}" if result.workload else title
                trends.append(
                    {"id": key, "key": key, "value": round(value * scale, 3), "start": 0, "stop": 0}
                    | {"title": label, "unit": unit, "better": better, "group": result.case, "groupTitle": result.case}
                )
    write_atomically(results / "performance.json", json.dumps(trends))


def _attach_speeds(folder: Path, run: WholeRun) -> None:
    results, attachments = folder / "allure-results", []
    if table := tables.serving_csv(run):
        write_atomically(folder / "serving.csv", table)
    for name, source, kind, text in (
        ("Does speculation pay?", "speed-attachment.html", "text/html", speed_page.build(run)),
        ("serving.csv", "serving-attachment.csv", "text/csv", table),
    ):
        if text:
            write_atomically(results / source, text)
            attachments.append({"name": name, "source": source, "type": kind})
    if attachments:
        write_atomically(results / "speed-globals.json", json.dumps({"attachments": attachments, "errors": []}))
