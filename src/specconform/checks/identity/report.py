"""The cell in the terminal's table."""

from collections.abc import Sequence

from specconform._evidence.verdict import Result
from specconform.checks._shared.reporting import CheckReport


def _headline(results: Sequence[Result]) -> str:
    if "prompts" not in (metrics := results[0].metrics):
        return ""
    return str(metrics.get("match") or f"{metrics['prompts_differing']}/{metrics['prompts']} differ")


REPORT = CheckReport(headline=_headline)
