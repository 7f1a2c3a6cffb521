"""A short reply of a thinking model is only the opening of its thinking. One more batch measures what comes after."""

from collections.abc import Sequence
from dataclasses import replace

from specconform._evidence.traffic import Traffic
from specconform._matrix.matrix import REPETITIVE
from specconform._probing import encoding, workloads
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform._probing.workloads import TEMPLATE_KWARGS, Prepared
from specconform.checks._shared.serving import thinking_share
from specconform.checks.acceptance import serial
from specconform.checks.acceptance.evidence import AcceptanceSample
from specconform.checks.acceptance.settings import DEEP_REQUESTS, DEEP_TOKENS, THINKING_OFF_REQUESTS

_MOSTLY = 0.5
_HARD_REASONING = "reasoning"


def added_to(sample: AcceptanceSample, session: Session, job: Job) -> AcceptanceSample:
    name, workload = sample.workload, job.sampler.workload(sample.workload)
    is_first = name != REPETITIVE and not workload.random and sample.concurrency == workload.concurrency[0]
    if not is_first or thinking_share(sample.replies) <= _MOSTLY:
        return sample
    deep = name == _HARD_REASONING
    prepared = _carried_on(sample, session, job) if deep else _without_thinking(sample, session, job)
    if prepared is None:
        what = "replies with thinking off (no chat template of these prompts has a switch for it)"
        return sample.model_copy(update={"left_out": (*sample.left_out, what)})
    traffic = _send(session, job, name, prepared, opened=deep) if prepared else None
    return sample.model_copy(update={"deep_thinking" if deep else "thinking_off": traffic})


def _without_thinking(sample: AcceptanceSample, session: Session, job: Job) -> list[Prepared] | None:
    name, thinking = sample.workload, session.thinking
    count = min(job.sizes.of(THINKING_OFF_REQUESTS), job.sampler.distinct(name))
    prompts, limit = (
        serial.prompts_of(job, name, sample.concurrency, range(count)),
        serial.sender_of(session, job, name).limit,
    )
    prepared = workloads.prepare(
        session, job.sampler, name, prompts, limit, overrides={TEMPLATE_KWARGS: thinking.off or {}}
    )
    chats = [each for each in prepared if each.template_kwargs is not None]
    if thinking.off:
        return chats or None
    # The template always opens a block, so the prompt closes it.
    native = (each for each in chats if each.request.openai is None and thinking.skip)
    return [replace(e, request=replace(e.request, prompt=e.request.prompt + thinking.skip)) for e in native] or None


def _carried_on(sample: AcceptanceSample, session: Session, job: Job) -> list[Prepared]:
    """The counts of a continuation leave out the set phrases with which all thinking begins."""
    name, depth = sample.workload, job.sizes.of(DEEP_TOKENS)
    firsts = [reply for reply in sample.replies if reply.turn == 1][: job.sizes.of(DEEP_REQUESTS)]
    prompts, limit = (
        serial.prompts_of(job, name, sample.concurrency, range(len(firsts))),
        serial.sender_of(session, job, name).limit,
    )
    longer = []
    for each, reply in zip(workloads.prepare(session, job.sampler, name, prompts, limit), firsts, strict=True):
        prompt = each.request.prompt + reply.tokens
        more = min(depth - reply.count, encoding.room(session.settings.context, len(prompt)))
        if reply.tokens and reply.thinking == reply.count and reply.finish == "length" and more >= reply.count:
            request = replace(each.request, prompt_id=f"{reply.prompt_id}+", prompt=prompt, max_tokens=more)
            longer.append(replace(each, request=request))
    return longer


def _send(session: Session, job: Job, name: str, prepared: Sequence[Prepared], *, opened: bool) -> Traffic:
    sent = session.attempt([workloads.countable(session, each.request) for each in prepared], len(prepared))
    if sent.fault:
        raise Interrupted(sent.fault)
    return serial.sender_of(session, job, name).recorded(prepared, sent, [opened] * len(prepared))
