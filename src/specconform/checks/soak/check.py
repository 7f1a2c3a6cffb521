"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.soak import judge, probe, settings
from specconform.checks.soak.evidence import Soak

CHECK = CheckSpec(
    name="soak",
    rank=Rank(report=130, probe=140, severity=100),
    codes=judge.CODES,
    clock_codes=("decay.speed",),
    settings=settings.SoakSettings,
    evidence=Soak,
    baseline_evidence=Soak,
    judge=lambda arms, *_: judge.stays_level(arms),
    on_request=True,
    probe=probe.record,
    baseline_probe=probe.repeat,
    needs_baseline=judge.needs_baseline,
    not_sought_if={"*.under_load": r"[:;] tool chats \("},
    seconds=lambda case: case.settings(settings.SoakSettings).seconds,
    sought_if=dict.fromkeys(("*.under_load", "request_failed"), "tool_chats"),
    timed=True,
    replies_scored=True,
)
