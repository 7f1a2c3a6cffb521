"""A quant must agree with its reference model.

The reference writes greedy outputs, and the quant's baseline must pick most of the same tokens after the same prefix.
Both must render the same messages alike. This runs only if the matrix names a `reference` in [checks.quality].
"""

from collections.abc import Callable

from specconform._checks import quality
from specconform._checks.judgement import Judgement
from specconform._evidence.cross_scores import Quality
from specconform._evidence.run import Arms
from specconform._matrix.matrix import Case


def test_quant_agrees_with_the_reference_model(
    case: Case, quality_evidence: Arms[Quality, Quality], conform: Callable[[Judgement], None]
) -> None:
    conform(quality.agrees_with_reference(quality_evidence, case))
