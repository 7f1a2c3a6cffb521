"""Finding codes: `symptom` or `symptom.trigger`. Known issues and approved runs name them, so none may ever change."""

# A server can break under any check.
_SERVER_FAULTS = ("boot_failed", "crash", "hang", "watchdog", "request_failed")


def _triggers(symptom: str, *triggers: str) -> tuple[str, ...]:
    return tuple(f"{symptom}.{trigger}" for trigger in triggers)


# The worst come first, among the checks and within each.
_BY_CHECK = {
    "identity": (
        "template_drops_input",
        *_triggers("wrong_token", "alone", "batched", "long_reply", "short_prompt"),
        "request_failed.short_prompt",
        "excess_flips",
        *_triggers("lost_text", "token_limit", "early_stop"),
        "extra_text",
        "not_exact",
    ),
    "state": (
        *_triggers("wrong_token", "new_prompt", "cache_hit", "later_turn", "after_request", "after_cancel"),
        "lost_text.early_stop",
        "acceptance_collapse.repeated",
        "lost_cache_reuse",
    ),
    "quality": ("low_quality", "changed_template"),
    "sampling": (
        *_triggers("wrong_distribution", "too_greedy", "too_flat"),
        *_triggers("ignored_setting", "ban", "logit_bias", "penalty", "min_p", "top_p", "top_k"),
    ),
    "structured": (
        "invalid_json",
        *_triggers("invalid_json", "after_reasoning", "tool_call"),
        "schema_violation",
        *_triggers("schema_violation", "after_reasoning", "tool_call"),
        "missing_tool_call",
        "empty_tool_call",
        "never_ends",
    ),
    "memory": ("over_ceiling.peak", "over_ceiling.cost"),
    "stopping": (
        *_triggers("lost_text", "token_limit", "early_stop"),
        *_triggers("extra_text", "end_token", "stop_string", "token_limit"),
        "wrong_text",
        "wrong_text.several_stop_strings",
        "request_failed.context_edge",
        "lost_text.context_edge",
        "wrong_finish_reason",
        "extra_ids.stop_string",
        "wrong_usage",
        "wrong_usage.past_stop",
    ),
    "streaming": _triggers("stream_mismatch", "content", "tool_calls", "reasoning", "finish_reason", "usage"),
    "logprobs": ("missing_logprobs", "invalid_logprob", *_triggers("wrong_logprob", "generated", "batched", "prompt")),
    "soak": ("memory_leak", "decay.acceptance", "decay.speed"),
    "drafting": (
        "no_drafts",
        *_triggers("idle_drafter", "new_request", "later_request", "long_prompt", "cache_off", "streamed"),
        *_triggers("acceptance_collapse", "repeated", "under_load"),
        "wrong_k",
        "wrong_counters",
    ),
    "acceptance": ("no_drafts", "low_acceptance"),
    "speedup": ("low_speedup",),
    "cold_start": ("slow_start",),
    "regression": (
        "new_finding",
        "grown_finding",
        "changed_template",
        "changed_output",
        *_triggers("drop", "memory", "throughput", "speedup", "acceptance", "cold_start"),
        "missing_case",
        "missing_test",
    ),
}

NEVER_EXCUSED = frozenset(("boot_failed", "no_drafts", "template_drops_input", "new_finding", "grown_finding"))
_WORST_FIRST = (*_SERVER_FAULTS, *((check, code) for check, own in _BY_CHECK.items() for code in own))


def of_check(check: str) -> tuple[str, ...]:
    """The codes that can make this check fail."""
    return (*(() if check == "regression" else _SERVER_FAULTS), *_BY_CHECK[check])


def rank(check: str, code: str) -> int:
    """Lower is worse. Warnings come last."""
    key = code if code in _SERVER_FAULTS else (check, code)
    return _WORST_FIRST.index(key) if key in _WORST_FIRST else len(_WORST_FIRST)
