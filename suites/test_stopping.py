"""A reply must end exactly where it was asked to, even in the middle of an accepted run.

Stop strings, the end token, the token limit and the context edge are put at every offset of a run, alone and together,
whole and streamed. Text, ids, finish reason and usage must agree.
"""

from collections.abc import Callable

import pytest

from specconform._checks import stopping
from specconform._checks.judgement import Judgement
from specconform._evidence.run import Arms
from specconform._evidence.stopping import Endings, Trials


@pytest.mark.usefixtures("case")
def test_replies_end_where_they_should(
    stopping_evidence: Arms[Trials, Endings], conform: Callable[[Judgement], None]
) -> None:
    conform(stopping.ends_where_asked(stopping_evidence))
