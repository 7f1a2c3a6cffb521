"""One arm's figures in a result."""

from collections.abc import Sequence

from specconform._evidence.verdict import Metrics
from specconform.checks._shared import serving
from specconform.checks.goodput.attainment import Attainment, best, bracket
from specconform.checks.goodput.settings import Slo


def of_limits(slo: Slo) -> Metrics:
    return {f"max_{name}": limit for name, limit in slo._asdict().items() if limit}


def of_arm(judged: Sequence[Attainment], tried: Sequence[Attainment]) -> Metrics:
    """`highest_rate` is 0 if no rate was held, and has no `highest_rate_below` if the search found no limit."""
    held, lost = bracket(tried)
    tables = [serving.table([each.sample.traffic]) for each in judged]
    return {
        "goodput": _short(best(judged).goodput),
        "highest_rate": held or 0.0,
        **({"highest_rate_below": lost} if lost else {}),
        "rates": [each.rate for each in judged],
        "goodput_by_rate": [_short(each.goodput) for each in judged],
        "requests_by_rate": [len(each.met) for each in judged],
        "ttft_p90_ms_by_rate": [table.get("ttft_p90_ms", 0.0) for table in tables],
        "tpot_p90_ms_by_rate": [table.get("tpot_p90_ms", 0.0) for table in tables],
        "most_in_flight": max(each.sample.traffic.concurrency for each in judged),
    }


def _short(value: float) -> float:
    return float(f"{value:.6g}")
