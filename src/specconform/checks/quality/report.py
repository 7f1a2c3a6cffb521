"""The cell in the terminal's table, and a suggested floor."""

from collections.abc import Iterator, Sequence

from specconform._evidence.verdict import Result
from specconform.checks._shared.reporting import CheckReport, number
from specconform.checks._shared.suggestions import floor_under


def _headline(results: Sequence[Result]) -> str:
    return "" if (agreement := number(results[0], "agreement")) is None else f"{agreement:.0%} agree"


def _suggest(results: Sequence[Result]) -> Iterator[str]:
    if floor := floor_under(results[0], "agreement", "min_agreement", room=0.02):
        yield f"min_agreement = {floor}"


REPORT = CheckReport(headline=_headline, suggest=_suggest)
