"""The reference model's baseline writes greedy outputs, and the baseline of each of its quants scores them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from specconform._engines.wire import Generation
from specconform._evidence.cross_scores import Quality, Written
from specconform._evidence.probes import IdentityPrompt, Scored
from specconform._probes import conversations, encoding, scoring
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session


def write(session: Session, job: Job) -> Iterator[Quality]:
    each = -(-job.sizes.pick(12, 32, 64, 128) // len(job.supply.names))
    prompts = [prompt for name in job.supply.names for prompt in job.supply.numbered("identity", name, range(each))]
    requests = [replace(r, logprobs=True) for r in encoding.generations(session, prompts, job.sizes.output_tokens)]
    completions = session.send(requests, job.sizes.identity_concurrency, counted=False).completions
    written = Written(
        prompts={
            request.prompt_id: IdentityPrompt(text=encoding.text_of(prompt), tokens=request.prompt)
            for prompt, request in zip(prompts, requests, strict=True)
        },
        outputs={r.prompt_id: scoring.as_written(r.prompt_id, c) for r, c in zip(requests, completions, strict=True)},
        conversations=conversations.render(session),
    )
    yield Quality(reference=written)


def score(session: Session, given: tuple[Job, Written]) -> Iterator[Quality]:
    job, written = given
    scored = score_outputs(session, written.prompts, written.outputs, job.sizes.output_tokens)
    yield Quality(reference=written, scored=scored, conversations=conversations.render(session))


def score_outputs(
    session: Session, prompts: Mapping[str, IdentityPrompt], outputs: Mapping[str, Scored], most_followed: int
) -> dict[str, Scored]:
    """An engine that cannot score a prompt needs a request for each token that it disagrees on, so those are capped."""
    assert session.settings
    scored: dict[str, Scored] = {}
    for name, output in outputs.items():
        prompt, tokens = prompts[name].tokens, output.tokens
        tokens = tokens if scoring.reads_off_prompt(session, prompt + tokens) else tokens[:most_followed]
        if not encoding.misfit(session.settings.context, len(prompt), len(tokens)):
            session.ticker.detail = f"scoring output {len(scored) + 1} of {len(outputs)}"
            positions = scoring.score(session, Generation(name, prompt, len(tokens), logprobs=True), (), tokens)
            scored[name] = Scored(prompt_id=name, tokens=tokens, positions=positions)
    return scored


# Both servers are baselines of different groups, so the runner gives them their steps.
PROBE = Probe("quality", Quality, None, Quality, None, workloads=lambda job: job.supply.names)
