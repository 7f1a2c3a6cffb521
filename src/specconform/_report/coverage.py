"""What a run says nothing about."""

from collections.abc import Iterator, Sequence

from specconform._base.wording import listed, plural
from specconform._evidence.run import LIVE, Exercised, ServerSettings
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case, Matrix
from specconform._report import names, time_spent
from specconform.checks._shared.reporting import FinishedRun, load_text
from specconform.checks._shared.spec import all_checks, recorded_checks

_LEFT_OUT = "left out: "  # in a result of release 0.1.0, only the summary lists what could not run
_UNTESTED = " not tested"
_ON_REQUEST, _OFF, _UNSELECTED = "run only on request", "off in the matrix", "not selected"


def gaps(run: FinishedRun) -> Iterator[str]:
    results: dict[str, list[Result]] = {}
    for result in run.verdict.results:
        results.setdefault(result.case, []).append(result)
    cases = [case for case in run.matrix.cases.values() if case.id in results]
    if absent := [case_id for case_id in run.matrix.cases if case_id not in results]:
        yield f"{plural(len(absent), 'case')} not run: {listed(absent)}"
    reach: dict[str, list[str]] = {}
    for case in cases:
        own, settings = results[case.id], next((each.settings for each in run.servers if each.id == case.id), None)
        for gap in (*_beyond_reach(own, settings), *_unrun(run.matrix, case, own), *_unjudged(own)):
            reach.setdefault(gap, []).append(case.id)
    if run.verdict.selection.partial and not absent and not any(gap.startswith(_UNSELECTED) for gap in reach):
        keyword = run.verdict.selection.keyword
        yield f"whatever -k {keyword!r} left out" if keyword else f"{_UNSELECTED}: comparisons, or tests of your own"
    yield from filter(None, [time_spent.cut_samples(run)])
    for gap, where in sorted(reach.items(), key=lambda entry: entry[0].startswith((_OFF, _ON_REQUEST))):
        yield gap + f" (in {names.cases_text(where)})" * (len(where) < len(cases))


def exercised_text(exercised: Exercised) -> str:
    parts = [", ".join(exercised.routes), f"concurrency up to {exercised.highest_concurrency}"]
    parts += [f"prompts of up to {exercised.longest_prompt:,} tokens"] if exercised.longest_prompt else []
    parts += [] if exercised.preemptions is None else [plural(exercised.preemptions, "preemption")]
    parts += (
        "sampled and greedy" if exercised.sampling else "greedy only",
        "no " * (not exercised.thinking) + "thinking",
    )
    return "; ".join(parts)


def _beyond_reach(results: list[Result], settings: ServerSettings | None) -> Iterator[str]:
    """What the server would take, and no check sent."""
    reach = sum((result.exercised for result in results if result.exercised), Exercised())
    if not (settings and reach.routes):
        return
    lacking = []
    if 2 * reach.longest_prompt < settings.context:
        longer = f"prompts over {reach.longest_prompt:,} tokens" if reach.longest_prompt else "long prompts"
        lacking.append(f"{longer} (the context is {settings.context:,})")
    if reach.highest_concurrency < (settings.max_sequences or 0):
        lacking.append(f"concurrency over {reach.highest_concurrency} (the server takes {settings.max_sequences})")
    lacking += ["preemption"] * (reach.preemptions == 0) + ["sampled requests"] * (not reach.sampling)
    if lacking := lacking + ["thinking"] * (not reach.thinking):
        yield f"traffic with {', '.join(lacking)}"


def _unrun(matrix: Matrix, case: Case, results: list[Result]) -> Iterator[str]:
    lacking: dict[str, list[str]] = {_UNSELECTED: [], _OFF: [], _ON_REQUEST: []}
    for check in recorded_checks():
        loads = {result.test.load for result in results if result.check == check}
        if case.checks.of(check).level == "off":
            lacking[_ON_REQUEST if case.checks.unasked(check) else _OFF].append(check)
        elif not loads:
            lacking[_UNSELECTED].append(check)
        elif all_checks()[check].per_workload and ("", 1) not in loads:
            due = ((name, at) for name, each in matrix.workloads_of(case, check).items() for at in each.concurrency)
            if others := [load_text(*load) for load in due if load not in loads]:
                lacking[_UNSELECTED].append(f"{check} on {listed(others)}")
    return (f"{why}: {', '.join(checks)}" for why, checks in lacking.items() if checks)


def _unjudged(results: list[Result]) -> Iterator[str]:
    where: dict[str, list[Result]] = {}
    for result in (each for each in results if each.level != "off" and each.check != LIVE):
        if result.left_out:
            whys = _by_reason(result.left_out)
        elif result.verdict in ("pass", "unsupported") and _LEFT_OUT in result.summary:
            whys = result.summary.partition(_LEFT_OUT)[2].split("; ")
        elif result.verdict == "pass" and _UNTESTED in result.summary:
            whys = [part for part in result.summary.split("; ") if _UNTESTED in part]
        elif result.verdict in ("skipped", "unsupported"):
            whys = [result.summary.partition(": ")[0] if result.metrics else result.summary]
        else:
            continue
        for why in whys:
            where.setdefault(why, []).append(result)
    subjects = names.grouped((_subject(own), why) for why, own in where.items())
    return (f"{subject}: {'; '.join(whys)}" for subject, whys in subjects.items())


def _by_reason(left_out: Sequence[str]) -> list[str]:
    parts: dict[str, list[str]] = {}
    for what, opening, why in (each.partition(" (") for each in left_out):
        parts.setdefault(opening + why, []).append(what)
    return [", ".join(whats) + why for why, whats in parts.items()]


def _subject(results: list[Result]) -> str:
    loads = [names.workload_of(result) for result in results if result.workload]
    return " and ".join(dict.fromkeys(result.check for result in results)) + f" on {listed(loads)}" * bool(loads)
