"""The checks that other installed packages add. Each states its own properties and finding codes."""

from collections.abc import Callable

import pytest


@pytest.mark.spec_check
def test_added(require: Callable[..., None], spec_check: str) -> None:
    require({})
