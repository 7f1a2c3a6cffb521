"""Logprobs must be real, also for tokens that came from a draft.

Each token has one, with its alternatives, whether the request is alone, streamed or in a batch, and so has each token
of the prompt where the engine scores prompts. They equal the baseline's but for its own noise.
"""

from collections.abc import Callable

import pytest

from specconform._checks import logprobs
from specconform._checks.judgement import Judgement
from specconform._evidence.logprobs import Logprobs
from specconform._evidence.run import Arms


@pytest.mark.usefixtures("case")
def test_each_token_has_a_real_logprob(
    logprobs_evidence: Arms[Logprobs, Logprobs], conform: Callable[[Judgement], None]
) -> None:
    conform(logprobs.are_real(logprobs_evidence))
