"""The tests of an allure-results folder, each beside the results that the verdict has for it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specconform._base.errors import InputError
from specconform._evidence.run import LIVE, Selected
from specconform._evidence.verdict import Result, Verdict
from specconform._verdict.decision import worst_first


@dataclass(frozen=True)
class AllureTest:
    file: Path
    data: dict[str, Any]
    test: Selected | None  # None for a test that uses no case
    results: list[Result]  # the check's own, then its warnings; none for a user's test


def read_result(file: Path) -> dict[str, Any]:
    """Allure would leave a damaged result out and exit 0, and that result may be the failure."""
    try:
        if not isinstance(data := json.loads(file.read_bytes().decode()), dict):
            raise ValueError("not a JSON object")
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: is not a readable Allure result ({error}); replay the run") from error
    return data


def read(folder: Path, verdict: Verdict) -> list[AllureTest]:
    """Those that block come first, the worst at their head, and the others in the verdict's order."""
    results: dict[Selected | None, list[Result]] = {}
    for result in (*worst_first(each for each in verdict.results if each.blocks), *verdict.results):
        results.setdefault(result.test, [])
    for result in verdict.results:
        results[result.test] += [result] if result.check != LIVE else []
    places = {test: place for place, test in enumerate(results)}
    tests = []
    for file in sorted(folder.glob("*-result.json")):
        test = _test_of(data := read_result(file))
        tests.append(AllureTest(file, data, test, results.get(test, [])))
    return sorted(tests, key=lambda each: (places.get(each.test, len(places)), each.data.get("start", 0)))


def _test_of(data: dict[str, Any]) -> Selected | None:
    # Allure stores the repr of each parameter.
    given = {each.get("name"): str(each.get("value")).strip("'") for each in data.get("parameters", ())}
    checks = [each.get("value") for each in data.get("labels", ()) if each.get("name") == "feature"]
    if "spec_case" not in given or not checks:
        return None
    concurrency = int(text) if (text := given.get("spec_concurrency", "")).isdecimal() else None
    check = LIVE if LIVE in checks else checks[0]
    return Selected(case=given["spec_case"], check=check, workload=given.get("spec_workload"), concurrency=concurrency)
