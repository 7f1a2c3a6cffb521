"""Allure's input for the HTML report: a copy of the results that says what the verdict says.

Pytest has no outcome for a warning, and its times are those of judging. The run folder keeps its results as they are.
"""

import base64
import hashlib
import json
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from specconform._base.errors import InputError
from specconform._base.wording import code_span, inert, listed, plural
from specconform._evidence.run import LIVE, Selected
from specconform._report import allure_tests, causes, names
from specconform._report.allure_tests import AllureTest
from specconform.checks._shared.reporting import FinishedRun
from specconform.checks._shared.spec import recorded_checks

# Allure has five statuses. The page renames its amber one and its purple one; see `html.py`.
WARNING, NO_VERDICT = "broken", "unknown"
_STATUSES = {"fail": "failed", "error": NO_VERDICT, "inconclusive": NO_VERDICT, "known": WARNING, "warn": WARNING}
_PLOT = re.compile(r"!\[[^\]]*\]\(data:image/png;base64,([^)]*)\)")
# `allure generate` evaluates no quality gate, but shows those of a dump. A dump must have all these files.
_DUMP_LISTS = ("environments", "global-attachments", "global-errors")
_DUMP_MAPS = (
    *("test-results", "test-cases", "fixtures", "attachments", "report-variables"),
    *("index-attachments-by-test-results", "index-attachments-by-fixture", "index-fixtures-by-test-result"),
    *("index-test-results-by-history-id", "index-test-results-by-test-case"),
)


class Staged:
    def __init__(self, results: Path, folder: Path, run: FinishedRun) -> None:
        self.results, self.dump = folder / "results", folder / "results" / "gates.zip"
        self._run, self._tests = run, allure_tests.read(results, run.verdict)
        self.results.mkdir()
        plots: dict[tuple[str, str], str] = {}
        # The panel has these facts whole. Allure cuts them short, and they push its tests below the fold.
        unused = {"environment.properties"}
        for each, (start, stop) in zip(self._tests, _spans(self._tests, run), strict=True):
            _restate(each)
            unused |= _show_plot_once(each, results, plots)
            each.data.update(start=start, stop=stop)
            (self.results / each.file.name).write_text(json.dumps(each.data))
        for file in results.iterdir():
            if file.is_file() and not (file.is_symlink() or file.name in unused or file.name.endswith("-result.json")):
                shutil.copyfile(file, self.results / file.name)
        with zipfile.ZipFile(self.dump, "w") as dump:
            contents = dict.fromkeys(_DUMP_LISTS, "[]") | dict.fromkeys(_DUMP_MAPS, "{}")
            for name, text in (contents | {"quality-gate-results": json.dumps(list(self._gates()))}).items():
                dump.writestr(f"{name}.json", text)

    @property
    def pages(self) -> dict[Selected, str]:
        """Allure's id for each test's page. A user's tests share a key, which leads to one that failed."""
        tests = sorted(self._tests, key=lambda each: each.data.get("status") == "failed")
        return {each.test: _id_of(each) for each in tests if each.test}

    @property
    def resolutions(self) -> list[dict[str, str]]:
        """Allure's own form of the matrix's known issues."""
        reasons = (each.results[0].known_issue for each in self._tests if each.results and each.results[0].excused)
        return [
            {"resolution": "accepted", "comment": reason, "messageRegexp": f"^{re.escape(_excuse(reason))}"}
            for reason in dict.fromkeys(inert(str(each)).strip() or "no reason given" for each in reasons)
        ]

    def _gates(self) -> Iterator[dict[str, Any]]:
        """The tab counts them all in the colour of the worst, so a red run lists only those that block."""
        gated = [result for result in self._run.verdict.results if result.level == "gate"]
        gated = [result for result in gated if result.blocks] or gated
        for check, results in names.grouped((result.check, result) for result in gated).items():
            blocking = {result.test: result for result in results if result.blocks}
            judged = {result.case for result in results if result.verdict in ("pass", "fail")}
            message = listed(list(dict.fromkeys(result.summary for result in blocking.values())), "\n")
            if blocking or judged:
                yield {
                    "rule": check,
                    "success": not blocking,
                    "message": inert(message) or f"nothing blocks in {plural(len(judged), 'case')}",
                    "expected": 0,
                    "actual": len(blocking),
                    "testResults": [_id_of(each) for each in self._tests if each.test in blocking],
                }


def _id_of(test: AllureTest) -> str:
    return hashlib.md5(str(test.data.get("uuid")).encode(), usedforsecurity=False).hexdigest()


def _excuse(reason: str) -> str:
    return f"known issue ({reason}): "


def _label(test: AllureTest, **labels: str) -> None:
    """For Allure's categories."""
    test.data["labels"] = [*test.data.get("labels", ()), *({"name": name, "value": v} for name, v in labels.items())]


def _restate(test: AllureTest) -> None:
    data, results = test.data, test.results
    _label(test, **({"case": test.test.case} if test.test else {}))
    if not results:
        _label(test, **({"finding": "user_test"} if data.get("status") in ("failed", "broken") else {}))
        if data.get("status") == "broken":  # an exception that is no assertion
            data["status"] = "failed" if test.test is None or test.test.check == LIVE else NO_VERDICT
        return
    status = names.worst_status(results)
    if status not in _STATUSES:
        return
    worst = [result for result in results if names.status_of(result) == status]
    codes = dict.fromkeys(each.code for result in worst for each in result.unexcused or result.findings)
    _label(test, outcome=status, finding=", ".join(codes) or results[0].check)
    data["status"] = _STATUSES[status]
    if status in names.RED:
        # Pytest's trace is the message again, unless there was a real traceback.
        if (details := data.get("statusDetails", {})).get("trace", "") in details.get("message", ""):
            details.pop("trace", None)
    elif status == "known":
        reason = inert(str(results[0].known_issue)).strip() or "no reason given"
        data["statusDetails"] = {"message": _excuse(reason) + inert(results[0].summary)}
    else:
        data["statusDetails"] = {"message": inert("\n".join(cause.line for cause in causes.of(worst)))}
    if status not in names.RED:
        numbers = names.report_of(results[0].check).headline(results) if results[0].troubled else ""
        data["name"] = f"{data.get('name')} ({inert(numbers or listed(list(codes)) or results[0].verdict)})"


def _show_plot_once(test: AllureTest, results: Path, plots: dict[tuple[str, str], str]) -> set[str]:
    """A case's tests of one check share a plot, which is also attached. Returns the files that are not needed."""
    if not test.results or not (found := _PLOT.search(description := test.data.get("description", ""))):
        return set()
    name, png = names.name_of(test.results[0]), base64.b64decode(found[1])
    if (holder := plots.setdefault((test.results[0].case, found[1]), name)) != name:
        test.data["description"] = description.replace(found[0], f"The plot is shown with {code_span(holder)}.")
    attached = test.data.get("attachments", [])
    files = (results / Path(each["source"]).name for each in attached if each.get("type") == "image/png")
    copies = {file.name for file in files if file.is_file() and file.read_bytes() == png}
    test.data["attachments"] = [each for each in attached if each["source"] not in copies]
    return copies


def _spans(tests: Sequence[AllureTest], run: FinishedRun) -> Iterator[tuple[int, int]]:
    """End to end from the run's start, in milliseconds. Each test takes its probe's share of the recorded time."""
    probes = {(server.id, probe): seconds for server in run.servers for probe, seconds in server.seconds.items()}
    baselines = {server.id: server.baseline or "" for server in run.servers}
    used = [
        [(server, each.test.check) for server in (each.test.case, baselines.get(each.test.case, ""))]
        if each.test and each.results
        else []
        for each in tests
    ]
    users = Counter(probe for own in used for probe in own)
    weights = [
        sum(probes.get(probe, 0) / users[probe] for probe in own) if own else _own_seconds(each)
        for each, own in zip(tests, used, strict=True)
    ]
    if not probes:  # the run stored no time by probe
        weights = [1.0] * len(tests)
    unselected = sum(seconds for key, seconds in probes.items() if key not in users and key[1] in recorded_checks())
    boots = sum(boot.seconds or 0 for server in run.servers for boot in server.boots)
    recorded = run.manifest.seconds or boots + sum(probes.values())
    scale = 1000 * recorded / ((sum(weights) + unselected) or 1)
    try:
        now = 1000 * datetime.fromisoformat(run.manifest.started).timestamp()
    except ValueError:
        raise InputError(f"run.json: is damaged at started: {run.manifest.started!r} is no time") from None
    for weight in weights:
        start, now = now, now + max(1, weight * scale)  # Allure orders tests by their start
        yield round(start), round(now)


def _own_seconds(test: AllureTest) -> float:
    return max(0, float(test.data.get("stop", 0)) - float(test.data.get("start", 0))) / 1000
