"""Sampling settings must hold for every token of an accepted run.

logit_bias, penalties, min_p, top_p and top_k apply to drafted tokens as to any other. Sampled tokens follow the
baseline's distribution, by an e-value test that fails a healthy server once in 1,000 runs at most.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "wrong_distribution.too_greedy": "Sampled tokens do not favour the most likely token.",
    "wrong_distribution.too_flat": "Sampled tokens do not favour unlikely tokens.",
    "ignored_setting.ban": "A token with a logit_bias of -100 never appears.",
    "ignored_setting.logit_bias": "Only the tokens with a logit_bias of 100 appear.",
    "ignored_setting.penalty": "Frequency and presence penalties apply to every token.",
    "ignored_setting.min_p": "min_p applies to every token.",
    "ignored_setting.top_p": "top_p applies to every token.",
    "ignored_setting.top_k": "top_k applies to every token.",
}


@pytest.mark.spec_check("sampling")
def test_settings_hold_and_samples_follow_the_baseline(require: Callable[..., None]) -> None:
    require(PROPERTIES)
