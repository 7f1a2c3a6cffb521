"""The speculative server writes, alone and in batches; then the baseline compares."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from specconform._evidence.scores import RenderedPrompt, Scores
from specconform._matrix.profiles import OUTPUT_TOKENS
from specconform._probing import encoding
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job
from specconform._probing.session import Sent, Session
from specconform.checks._shared import baseline_scoring as reference
from specconform.checks._shared import conversations, greedy_chats
from specconform.checks._shared.template import WITH_SYSTEM
from specconform.checks.identity import chats, edge_cases
from specconform.checks.identity.evidence import Outputs
from specconform.checks.identity.settings import PROMPT_SALT, PROMPTS_ALONE, PROMPTS_BATCHED, batch_concurrency
from specconform.engines.client import CompletionRequest


def write(session: Session, job: Job) -> Iterator[Outputs]:
    sizes = job.sizes
    concurrency = batch_concurrency(job.case, sizes)
    prompts = job.sampler.reserved(PROMPT_SALT, sizes.of(PROMPTS_ALONE) + max(sizes.of(PROMPTS_BATCHED), concurrency))
    # Limits differ, so that requests leave a batch at different times and end at every offset in a draft.
    requests = encoding.requests(session, prompts, sizes.of(OUTPUT_TOKENS))
    requests = [replace(r, max_tokens=r.max_tokens - 7 * n % (r.max_tokens // 3)) for n, r in enumerate(requests)]
    usual = list(zip(map(encoding.text_of, prompts), requests, strict=True))
    alone = usual[: sizes.of(PROMPTS_ALONE)]
    alone += [*edge_cases.short_prompts(session, job), *edge_cases.long_replies(session, job)]
    pairs = itertools.zip_longest(usual[sizes.of(PROMPTS_ALONE) :], edge_cases.identifiers(session, job))
    batched = [each for pair in pairs for each in pair if each]
    sent = {request.prompt_id: RenderedPrompt(text=text, tokens=request.prompt) for text, request in (*alone, *batched)}
    for name in (prompt.id for prompt in prompts if prompt.messages and session.chat):
        sent[name] = sent[name].model_copy(update={"rendered": session.client.decode(sent[name].tokens)})
    outputs = Outputs(prompts=sent, phases=(), conversations=conversations.render(session))
    for part, together in (alone, 1), (batched, concurrency):
        outputs = _with_phase(outputs, session.attempt([request for _, request in part], together))
        yield outputs
    asked = list(chats.questions(session, job, with_system=WITH_SYSTEM in outputs.conversations))
    yield outputs.model_copy(update={"chats": greedy_chats.ask(session, asked, concurrency)})


def _with_phase(outputs: Outputs, sent: Sent) -> Outputs:
    """A server that fails a few requests is still judged on the others, or excusing those would excuse everything."""
    fault, failed = sent.fault, sent.traffic.failed
    answered = tuple(reply for reply in sent.traffic.replies if not reply.error)
    if fault and not (fault.kind == "request" and 0 < len(failed) <= len(answered)):
        raise Interrupted(fault)
    phases = (*outputs.phases, sent.traffic.model_copy(update={"replies": answered}))
    first = outputs.failed_request or (fault.request if fault else "")
    return outputs.model_copy(update={"phases": phases, "failed": (*outputs.failed, *failed), "failed_request": first})


def score(session: Session, earlier: Sequence[tuple[Job, Outputs]]) -> Iterator[Scores]:
    replies = [(reply, written) for _, written in earlier for phase in written.phases for reply in phase.replies]
    requests = {
        r.prompt_id: CompletionRequest(r.prompt_id, written.prompts[r.prompt_id].tokens, r.max_tokens, logprobs=True)
        for r, written in replies
    }
    batched = (reply.prompt_id for _, written in earlier for reply in written.phases[-1].replies)
    loads = [(job.case, written.phases[-1].concurrency) for job, written in earlier]
    batch = reference.Batch.like(session, batched, loads)
    asked = {chat.asked.topic: chat.asked for _, written in earlier for chat in written.chats}
    answered = greedy_chats.ask_the_baseline(session, list(asked.values()), max(load for _, load in loads))
    rendered = conversations.render(session)
    for scores in reference.compare(session, requests, ((r.prompt_id, r.tokens) for r, _ in replies), batch):
        yield scores.model_copy(update={"conversations": rendered, "chats": answered})


def is_scored_already(scores: Scores, written: Outputs) -> bool:
    """Only if every output is the baseline's own: any other needs the noise measured at this case's batch width."""
    own = {(name, scored.tokens) for name, scored in scores.reference.items()}
    if len(scores.chats) < len(written.chats):
        return False
    return all((reply.prompt_id, reply.tokens) in own for phase in written.phases for reply in phase.replies)
