"""The function that judges each check, for a stored run that is judged without pytest."""

from collections.abc import Callable
from typing import Any

from specconform._checks import (
    acceptance,
    cold_start,
    drafting,
    identity,
    logprobs,
    memory,
    quality,
    sampling,
    soak,
    speedup,
    state,
    stopping,
    streaming,
    structured,
)
from specconform._checks.judgement import Judgement
from specconform._evidence.run import Arms, Selected
from specconform._matrix.matrix import Case


def _load(test: Selected) -> tuple[str, int]:
    return test.workload or "", test.concurrency or 1


JUDGES: dict[str, Callable[[Arms[Any, Any], Case, Selected], Judgement]] = {
    "identity": lambda arms, case, _: identity.matches_baseline(arms, case.checks.identity),
    "cold_start": lambda arms, case, _: cold_start.warms_up_quickly(arms, case.checks.cold_start),
    "acceptance": lambda arms, case, test: acceptance.reaches_floor(arms, case, *_load(test)),
    "memory": lambda arms, case, _: memory.stays_under_ceiling(arms, case.checks.memory),
    "speedup": lambda arms, case, test: speedup.pays_off(arms, case, *_load(test)),
    "drafting": lambda arms, case, _: drafting.drafts_throughout(arms, case),
    "stopping": lambda arms, *_: stopping.ends_where_asked(arms),
    "streaming": lambda arms, *_: streaming.chunks_make_the_whole(arms),
    "logprobs": lambda arms, *_: logprobs.are_real(arms),
    "structured": lambda arms, *_: structured.follows_the_schema(arms),
    "sampling": lambda arms, *_: sampling.holds_in_runs(arms),
    "state": lambda arms, case, _: state.is_independent(arms, case),
    "soak": lambda arms, *_: soak.stays_level(arms),
    "quality": lambda arms, case, _: quality.agrees_with_reference(arms, case),
}
