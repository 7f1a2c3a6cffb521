"""The new baseline scores the approved run's outputs. The old engine is not booted: they are in its run folder."""

from collections.abc import Iterator
from functools import partial

from specconform._evidence.folder import RunFolder
from specconform._evidence.run import REGRESSION
from specconform._evidence.scores import ApprovedOutputs, GreedyOutputs
from specconform._matrix.profiles import OUTPUT_TOKENS
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform.checks._shared.scoring import score_outputs
from specconform.checks._shared.spec import BaselineWork
from specconform.checks.identity.check import CHECK as IDENTITY
from specconform.checks.regression import outputs
from specconform.checks.regression.settings import RegressionSettings


def baseline_steps(work: BaselineWork) -> Iterator[Step]:
    for job in work.jobs:
        if IDENTITY.name not in job.checks or job.case.settings(RegressionSettings).level == "off":
            continue
        approved, now = work.approved(job.case.id), IDENTITY.arms(work.folder, job.case.id)
        if approved and (old := outputs.written_in(approved.arms.get(IDENTITY.name))) and now.speculative.complete:
            stored = work.folder.recording(work.server_id, REGRESSION, ApprovedOutputs)
            done = stored and stored.complete and stored.complete.run_id == approved.run_id
            if not done and _unseen(old, outputs.written_in(now)):
                yield Step(REGRESSION, partial(_score, work.folder, job, approved.run_id, old))
            return


def _unseen(old: GreedyOutputs, new: GreedyOutputs | None) -> list[str]:
    """The prompts for which this baseline has not written the approved run's output itself."""
    return [
        name
        for name, output in old.outputs.items()
        if new is None
        or name not in new.outputs
        or (new.prompts[name].tokens, new.outputs[name].tokens) != (old.prompts[name].tokens, output.tokens)
    ]


def _score(folder: RunFolder, job: Job, run_id: str, old: GreedyOutputs, session: Session) -> Iterator[ApprovedOutputs]:
    new = outputs.written_in(IDENTITY.arms(folder, job.case.id))
    unseen = {name: old.outputs[name] for name in _unseen(old, new)}
    rendered = {
        name: session.client.decode(prompt.tokens)
        for name, prompt in old.prompts.items()
        if prompt.rendered is None and new and new.prompts.get(name, prompt).tokens != prompt.tokens
    }
    yield ApprovedOutputs(run_id=run_id, scored={}, rendered=rendered)
    scored = score_outputs(session, old.prompts, unseen, job.sizes.of(OUTPUT_TOKENS))
    yield ApprovedOutputs(run_id=run_id, scored=scored, rendered=rendered)
