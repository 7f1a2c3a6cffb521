"""Finding codes: `symptom` or `symptom.trigger`. Known issues and approved runs name them, so none may ever change."""

import math
from collections.abc import Sequence

from specconform._evidence.run import REGRESSION
from specconform._matrix.checks import installed_checks

# By the kind of fault. A server can break under any check.
FAULT_CODES = {
    "boot": "boot_failed",
    "crash": "crash",
    "stall": "hang",
    "watchdog": "watchdog",
    "request": "request_failed",
}
SERVER_FAULTS = tuple(FAULT_CODES.values())


def with_triggers(symptom: str, *triggers: str) -> tuple[str, ...]:
    return tuple(f"{symptom}.{trigger}" for trigger in triggers)


def of_check(check: str) -> tuple[str, ...]:
    """The codes that can make this check fail."""
    return (*(() if check == REGRESSION else SERVER_FAULTS), *installed_checks()[check].codes)


def never_excused() -> set[str]:
    return {"boot_failed", *(code for check in installed_checks().values() for code in check.never_excused)}


def place_among(codes: Sequence[str], code: str) -> int:
    """How bad a finding is among a check's own codes. Lower is worse, and warnings come last."""
    ranked = (*SERVER_FAULTS, *codes)
    return ranked.index(code) if code in ranked else len(ranked)


def rank(check: str, code: str) -> tuple[float, int]:
    """How bad a finding is among those of all checks. Lower is worse."""
    if code in SERVER_FAULTS:
        return -1, SERVER_FAULTS.index(code)
    found = installed_checks().get(check)
    return (found.rank.severity, found.codes.index(code)) if found and code in found.codes else (math.inf, 0)
