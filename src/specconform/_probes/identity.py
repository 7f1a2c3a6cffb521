"""The speculative server writes, alone and in batches; then the baseline compares."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from specconform._engines.wire import Generation
from specconform._evidence.probes import IdentityPrompt, Outputs, Scores
from specconform._matrix.matrix import REPETITIVE
from specconform._probes import conversations, edges, encoding, reference
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Interrupted, Sent, Session


def write(session: Session, job: Job) -> Iterator[Outputs]:
    sizes = job.sizes
    concurrency = job.case.checks.identity.concurrency or sizes.identity_concurrency
    prompts = job.supply.for_identity(sizes.identity_alone + max(sizes.identity_batched, concurrency))
    # Limits differ, so that requests leave a batch at different times and end at every offset in a draft.
    usual = [
        (encoding.text_of(prompt), replace(request, max_tokens=request.max_tokens - 7 * n % (request.max_tokens // 3)))
        for n, (prompt, request) in enumerate(
            zip(prompts, encoding.generations(session, prompts, sizes.output_tokens), strict=True)
        )
    ]
    alone = [*usual[: sizes.identity_alone], *edges.short_prompts(session, job), *edges.long_replies(session, job)]
    pairs = itertools.zip_longest(usual[sizes.identity_alone :], edges.identifiers(session, job))
    batched = [each for pair in pairs for each in pair if each]
    sent = {request.prompt_id: IdentityPrompt(text=text, tokens=request.prompt) for text, request in (*alone, *batched)}
    for name in (prompt.id for prompt in prompts if prompt.messages and session.chat):
        sent[name] = sent[name].model_copy(update={"rendered": session.wire.decode(sent[name].tokens)})
    outputs = Outputs(prompts=sent, phases=(), conversations=conversations.render(session))
    for part, together in (alone, 1), (batched, concurrency):
        outputs = _with_phase(outputs, session.attempt([request for _, request in part], together))
        yield outputs


def _with_phase(outputs: Outputs, sent: Sent) -> Outputs:
    """A server that fails a few requests is still judged on the others, or excusing those would excuse everything."""
    fault, failed = sent.fault, sent.traffic.failed
    answered = tuple(reply for reply in sent.traffic.replies if not reply.error)
    if fault and not (fault.kind == "request" and 0 < len(failed) <= len(answered)):
        raise Interrupted(fault)
    return outputs.model_copy(
        update={
            "phases": (*outputs.phases, sent.traffic.model_copy(update={"replies": answered})),
            "failed": (*outputs.failed, *failed),
            "failed_request": outputs.failed_request or (fault.request if fault else ""),
        }
    )


def score(session: Session, earlier: Sequence[tuple[Job, Outputs]]) -> Iterator[Scores]:
    replies = [(reply, written) for _, written in earlier for phase in written.phases for reply in phase.replies]
    requests = {
        reply.prompt_id: Generation(
            reply.prompt_id, written.prompts[reply.prompt_id].tokens, reply.max_tokens, logprobs=True
        )
        for reply, written in replies
    }
    batch = reference.Batch.like(
        session,
        (reply.prompt_id for _, written in earlier for reply in written.phases[-1].replies),
        [(job.case, written.phases[-1].concurrency) for job, written in earlier],
    )
    rendered = conversations.render(session)
    for scores in reference.compare(session, requests, ((r.prompt_id, r.tokens) for r, _ in replies), batch):
        yield scores.model_copy(update={"conversations": rendered})


PROBE = Probe("identity", Outputs, write, Scores, score, workloads=lambda job: [*job.supply.names, REPETITIVE])
