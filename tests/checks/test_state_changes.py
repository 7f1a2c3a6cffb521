import pytest

from specconform.checks.state.changes_judge import leaks
from specconform.checks.state.evidence import Changed


@pytest.mark.parametrize(
    ("mebibytes", "leaking"),
    [
        ((386, 401, 425, 448), True),  # llama.cpp 9222
        ((384, 396, 396, 396), False),  # 8646
        ((440, 449, 449, 493), False),  # 8646 with four slots
        ((70_000, 70_010, 70_020, 70_030), False),
        ((0, 400, 425, 448), False),  # the first reading failed
    ],
)
def test_a_leak_grows_every_time(mebibytes, leaking):
    assert bool(leaks(Changed(kind="sleep", memory=tuple(each * 2**20 for each in mebibytes)))) == leaking
