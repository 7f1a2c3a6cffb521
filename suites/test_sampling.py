"""Sampling settings must hold for every token of an accepted run.

logit_bias, penalties, min_p, top_p and top_k apply to drafted tokens as to any other. Sampled tokens follow the
baseline's distribution, by an e-value test that fails a healthy server once in 1,000 runs at most. A setting that
changes the baseline's reply changes the speculative server's alike, alone and in a batch.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "wrong_token.sampled": "At a temperature under 1, tokens that the baseline would hardly draw are as rare.",
    "wrong_distribution.defaults": "A request that leaves its settings unset is sampled as the baseline samples it.",
    "wrong_distribution.too_greedy": "Sampled tokens do not favour the most likely token.",
    "wrong_distribution.too_flat": "Sampled tokens do not favour unlikely tokens.",
    "ignored_setting.ban": "A token with a logit_bias of -100 never appears.",
    "ignored_setting.logit_bias": "Only the tokens with a logit_bias of 100 appear.",
    "ignored_setting.penalty": "Frequency and presence penalties apply to every token.",
    "ignored_setting.min_p": "min_p applies to every token.",
    "ignored_setting.top_p": "top_p applies to every token.",
    "ignored_setting.top_k": "top_k applies to every token.",
    "ignored_setting.repetition_penalty": "A repetition penalty changes the reply as it changes the baseline's.",
    "ignored_setting.banned_phrase": "A banned phrase is broken off at any place in a draft.",
    "ignored_setting.min_tokens": "A reply may stop at its minimum length, and no sooner.",
    "ignored_setting.thinking_budget": "Thinking ends when its budget is spent, at any place in a draft.",
    "ignored_setting.n": "A request for two choices gets two, and both are right.",
    "ignored_setting.defaults": "Penalties that are left unset are those of the baseline.",
    "ignored_setting.seed": "One seed gives one text, where the baseline's does.",
    "repeated_sample.no_seed": "Requests with no seed give different texts, where the baseline's do.",
    "repeated_sample.other_seed": "Different seeds give different texts, where the baseline's do.",
    "repeated_sample.top_p": "Requests with top-p and top-k give different texts, where the baseline's do.",
    "repeated_sample.n": "The choices of one request differ, where the baseline's do.",
    "repeated_sample.defaults": "Requests with unset settings give different texts, where the baseline's do.",
    "acceptance_collapse.sampled": "Drafts are still accepted on sampled requests.",
}


@pytest.mark.spec_check("sampling")
def test_settings_hold_and_samples_follow_the_baseline(require: Callable[..., None]) -> None:
    require(PROPERTIES)
