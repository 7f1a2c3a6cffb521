"""Accept length by workload, thinking mode and prompt length."""

import re
from collections.abc import Iterator

from specconform._evidence.verdict import Result
from specconform.checks._shared.reporting import FinishedRun, Grid, estimate, load_text, number

_HEADER = ("thinking", "prompt tokens", "accept length", "tokens per step")
_MODES = {"thinking_off_": "off", "deep_thinking_": "deep"}


def lengths(run: FinishedRun) -> Iterator[Grid]:
    """For the cases of which it says more than the table by workload does."""
    by_case: dict[str, list[Result]] = {}
    for result in run.verdict.results:
        if result.check == "acceptance" and "tokens_per_step" in result.metrics:
            by_case.setdefault(result.case, []).append(result)
    for case_id, results in by_case.items():
        rows = [row for result in results for row in _rows(result)]
        case = run.matrix.cases.get(case_id)
        if len(rows) > len(results) or (case and case.is_prompt_lookup) or any(map(_skips_steps, results)):
            yield Grid([f"acceptance, {case_id}", *_HEADER], rows)


def _skips_steps(result: Result) -> bool:
    return (number(result, "tokens_per_step") or 0) < 0.8 * (number(result, "length") or 0)


def _rows(result: Result) -> Iterator[list[str]]:
    parts = (name.removesuffix("tokens_per_step") for name in result.metrics if name.endswith("tokens_per_step"))
    for part in parts:
        share, edge = number(result, f"{part}thinking_share"), re.fullmatch(r"up_to_(\d+)_", part)
        thinking = ", ".join(filter(None, [_MODES.get(part), f"{share:.0%}" if share else ""]))
        length = number(result, f"{part}length")
        yield [
            load_text(*result.test.load),
            thinking or "-",
            f"up to {int(edge[1]):,}" if edge else f"mean {number(result, f'{part}prompt_tokens'):,}",
            str(estimate(result, f"{part}length") or (f"{length:.2f}" if length else "-")),
            f"{number(result, f'{part}tokens_per_step'):.2f}",
        ]
