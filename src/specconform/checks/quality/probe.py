"""The reference model's baseline writes greedy outputs, and the baseline of each of its quants scores them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from specconform._evidence.run import Fault, Recording
from specconform._evidence.scores import GreedyOutputs, RenderedPrompt
from specconform._matrix.profiles import BATCH_CONCURRENCY, OUTPUT_TOKENS
from specconform._probing import encoding
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform.checks._shared import conversations, scoring
from specconform.checks._shared.judgement import cut_short
from specconform.checks._shared.spec import BaselineWork, all_checks
from specconform.checks.quality.evidence import Quality
from specconform.checks.quality.settings import PROMPT_SALT, PROMPTS, reference_of


def baseline_steps(work: BaselineWork) -> Iterator[Step]:
    check = all_checks()["quality"]
    job = next((job for job in work.jobs if check.name in job.checks), None)
    stored = work.folder.recording(work.server_id, check.name, Quality)
    if job is None or (stored and stored.finished):
        return
    if (reference := reference_of(work.matrix, job.case)) is None:
        yield Step(check.name, partial(_write, job))
    elif written := (recorded := check.arms(work.folder, reference.id)).baseline.complete:
        yield Step(check.name, partial(_score, job, written.reference))
    else:
        cause = cut_short(recorded.speculative if recorded.speculative.fault else recorded.baseline).summary
        fault = Fault(kind="error", message=f"the reference model {reference.model_name} wrote no outputs: {cause}")
        work.folder.write_recording(work.server_id, check.name, Recording(fault=fault))


def _write(job: Job, session: Session) -> Iterator[Quality]:
    each = -(-job.sizes.of(PROMPTS) // len(job.sampler.names))
    prompts = [prompt for name in job.sampler.names for prompt in job.sampler.numbered(PROMPT_SALT, name, range(each))]
    requests = [replace(r, logprobs=True) for r in encoding.requests(session, prompts, job.sizes.of(OUTPUT_TOKENS))]
    completions = session.send(requests, job.sizes.of(BATCH_CONCURRENCY), counted=False).completions
    texts = map(encoding.text_of, prompts)
    sent = {r.prompt_id: RenderedPrompt(text=text, tokens=r.prompt) for text, r in zip(texts, requests, strict=True)}
    outputs = {r.prompt_id: scoring.as_written(r.prompt_id, c) for r, c in zip(requests, completions, strict=True)}
    yield Quality(reference=GreedyOutputs(prompts=sent, outputs=outputs, conversations=conversations.render(session)))


def _score(job: Job, written: GreedyOutputs, session: Session) -> Iterator[Quality]:
    scored = scoring.score_outputs(session, written.prompts, written.outputs, job.sizes.of(OUTPUT_TOKENS))
    yield Quality(reference=written, scored=scored, conversations=conversations.render(session))
