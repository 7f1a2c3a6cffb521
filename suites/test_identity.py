"""Speculation must not change what the model says.

Prompts go in as token ids, alone and in batches of mixed length. Each output must equal the baseline's, in tokens and
in length, but for near-ties that lie within the noise that the baseline shows against itself.
"""

from collections.abc import Callable

from specconform._checks import identity
from specconform._checks.judgement import Judgement
from specconform._evidence.probes import Outputs, Scores
from specconform._evidence.run import Arms
from specconform._matrix.matrix import Case


def test_greedy_output_matches_the_baseline(
    case: Case, identity_evidence: Arms[Outputs, Scores], conform: Callable[[Judgement], None]
) -> None:
    conform(identity.matches_baseline(identity_evidence, case.checks.identity))
