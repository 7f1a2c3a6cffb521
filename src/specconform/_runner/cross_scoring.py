"""The steps in which a baseline scores another server's outputs: a reference model's, or the approved run's."""

from collections.abc import Iterator, Sequence

from specconform._checks.judgement import cut_short
from specconform._checks.regression import outputs
from specconform._checks.regression.side import REGRESSION
from specconform._evidence.cross_scores import ApprovedOutputs, Quality, Written
from specconform._evidence.run import Fault, Recording
from specconform._matrix.matrix import Matrix
from specconform._matrix.references import reference_of
from specconform._probes import PROBES, quality
from specconform._probes.probe import Job
from specconform._probes.session import Session
from specconform._runner.approved import Approved
from specconform._runner.folder import RunFolder
from specconform._runner.order import Order
from specconform._runner.visit import Step


def of_reference(matrix: Matrix, folder: RunFolder, server_id: str, orders: Sequence[Order]) -> Iterator[Step]:
    probe = PROBES["quality"]
    job = next((order.job for order in orders if probe in order.probes), None)
    stored = folder.recording(server_id, probe.name, Quality)
    if job is None or (stored and stored.finished):
        return
    if (reference := reference_of(matrix, job.case)) is None:
        yield Step(probe.name, quality.write, job)
    elif written := (recorded := folder.arms(reference.id, probe)).baseline.whole:
        yield Step(probe.name, quality.score, (job, written.reference))
    else:
        cause = cut_short(recorded.speculative if recorded.speculative.fault else recorded.baseline).summary
        fault = Fault(kind="error", message=f"the reference model {reference.model_name} wrote no outputs: {cause}")
        folder.write_recording(server_id, probe.name, Recording(fault=fault))


def of_approved_run(folder: RunFolder, server_id: str, orders: Sequence[Order], approved: Approved) -> Iterator[Step]:
    """The old engine is not booted: its outputs are in its run folder."""
    jobs = (order.job for order in orders if "identity" in order.probe_names)
    for job in (job for job in jobs if job.case.checks.regression.level != "off"):
        side = approved.side(job.case.id)
        now = folder.arms(job.case.id, PROBES["identity"])
        if side and (old := outputs.written_in(side.arms.get("identity"))) and now.speculative.whole:
            stored = folder.recording(server_id, REGRESSION, ApprovedOutputs)
            done = stored and stored.whole and stored.whole.run_id == side.run_id
            if not done and _unseen(old, outputs.written_in(now)):
                yield Step(REGRESSION, _score, (folder, job, side.run_id, old))
            return


def _unseen(old: Written, new: Written | None) -> list[str]:
    """The prompts for which this baseline has not written the approved run's output itself."""
    return [
        name
        for name, output in old.outputs.items()
        if new is None
        or name not in new.outputs
        or (new.prompts[name].tokens, new.outputs[name].tokens) != (old.prompts[name].tokens, output.tokens)
    ]


def _score(session: Session, given: tuple[RunFolder, Job, str, Written]) -> Iterator[ApprovedOutputs]:
    folder, job, run_id, old = given
    new = outputs.written_in(folder.arms(job.case.id, PROBES["identity"]))
    unseen = {name: old.outputs[name] for name in _unseen(old, new)}
    rendered = {
        name: session.wire.decode(prompt.tokens)
        for name, prompt in old.prompts.items()
        if prompt.rendered is None and new and new.prompts.get(name, prompt).tokens != prompt.tokens
    }
    yield ApprovedOutputs(run_id=run_id, scored={}, rendered=rendered)
    scored = quality.score_outputs(session, old.prompts, unseen, job.sizes.output_tokens)
    yield ApprovedOutputs(run_id=run_id, scored=scored, rendered=rendered)
