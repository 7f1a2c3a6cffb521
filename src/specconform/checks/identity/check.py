"""Registers the check."""

from specconform._evidence.scores import Scores
from specconform._evidence.verdict import TEMPLATE_DROPS_INPUT
from specconform._matrix.checks import Rank
from specconform._matrix.matrix import REPETITIVE
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.identity import judge, probe, report, served_judge, served_probe, settings
from specconform.checks.identity.evidence import Outputs

CHECK = CheckSpec(
    name="identity",
    rank=Rank(report=10, probe=20, severity=10),
    codes=judge.CODES,
    settings=settings.IdentitySettings,
    evidence=Outputs,
    baseline_evidence=Scores,
    judge=lambda arms, case, _: judge.matches_baseline(arms, case.settings(settings.IdentitySettings)),
    report=report.REPORT,
    never_excused=(TEMPLATE_DROPS_INPUT,),
    highest_concurrency=settings.batch_concurrency,
    reserved_prompts=settings.reserved_prompts,
    probe=probe.write,
    baseline_probe=probe.score,
    last_baseline_steps=served_probe.baseline_steps,
    judges_replies=True,
    baseline_covers=probe.is_scored_already,
    workloads=lambda job: [*job.sampler.names, REPETITIVE],
    indispensable=True,
    not_sought_if={f"wrong_token.{trigger}": f"^{what} " for trigger, what in served_judge.TRIGGERS.items()},
    compared_arms=("speculative",),
    compared_for=("changed_output", "changed_template"),
)
