import pytest

from specconform._evidence.scores import RenderedPrompt
from specconform.checks._shared.template import is_same


def prompt(text, start=()):
    return RenderedPrompt(text="", tokens=(*start, *text.encode()), rendered=f"<s>system\n{text}\nuser\nHello")


@pytest.mark.parametrize(
    ("then", "now", "same"),
    [
        ("Today Date: 26 Jul 2026", "Today Date: 03 Aug 2026", True),
        ("Current date: 2026-12-31", "Current date: 2027-01-01", True),
        ("Today's Date: December 31, 2026.", "Today's Date: January 1, 2027.", True),
        ("It is Thursday, 31 December 2026, 23:59", "It is Friday, 1 January 2027, 0:04", True),
        ("2026年12月31日", "2027年1月1日", True),
        ("Date: 2026-12-31. Reasoning: low", "Date: 2027-01-01. Reasoning: high", False),
        ("Knowledge cutoff: 2024-06", "Knowledge cutoff: 2025-06", False),
        ("Be brief.", "Be brief.\n", False),
        ("Today: ", "Today: 2026-12-31", False),
    ],
)
def test_only_a_date_may_differ(then, now, same):
    assert is_same(prompt(then), prompt(now)) == same


def test_a_token_that_the_text_does_not_show_is_a_difference():
    assert not is_same(prompt("Be brief."), prompt("Be brief.", start=(1,)))
