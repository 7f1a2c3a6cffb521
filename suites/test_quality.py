"""A quant must agree with its reference model.

The reference writes greedy outputs, and the quant's baseline must pick most of the same tokens after the same prefix.
Both must render the same messages alike. This runs only if the matrix names a `reference` in [checks.quality].
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "low_quality": "The quant picks at least `min_agreement` of the reference's tokens.",
    "changed_template": "Both models render the same messages alike.",
}


@pytest.mark.spec_check("quality")
def test_quant_agrees_with_the_reference_model(require: Callable[..., None]) -> None:
    require(PROPERTIES)
