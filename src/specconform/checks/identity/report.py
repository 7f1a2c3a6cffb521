"""The cell in the terminal's table."""

from collections.abc import Sequence

from specconform._evidence.verdict import Result
from specconform.checks._shared.reporting import CheckReport


def _headline(results: Sequence[Result]) -> str:
    if "prompts" not in (metrics := results[0].metrics):
        return ""
    differ = f"{metrics['prompts_differing']}/{metrics['prompts']} differ"
    return f"{metrics['match']}, {differ}" if metrics.get("match") else differ


REPORT = CheckReport(headline=_headline)
