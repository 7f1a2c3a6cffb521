"""Sends long prompts in company and at the edge of a prefill chunk, and fills the KV cache."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from specconform._base.errors import SetupError
from specconform._matrix.matrix import REPETITIVE
from specconform._probing import encoding
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job
from specconform._probing.session import Sent, Session
from specconform._prompts import Prompt
from specconform.checks.memory import settings
from specconform.checks.memory.evidence import LAST_LOADS, Control, Load, LoadKind, Pressure
from specconform.checks.memory.pressure_plan import Planned, Planner, Size
from specconform.checks.memory.settings import PROMPT_SALT, MemorySettings
from specconform.engines.client import Completion, CompletionRequest
from specconform.launchers.launcher import MemoryReading

_FIRST_PROMPT = 10_000_000  # beyond those of any rung
_FILLER_TOKENS = 1024
_LONGEST_CONTROL = 64
_LONGEST_PERIOD = 32


def before_loads(session: Session, job: Job, workload: str) -> Sent | None:
    """The last load's request. A drafter that a load has put out of action would fail a later control too."""
    last = [each for each in _planner(session, job).loads() if isinstance(each, Planned) and each.kind in LAST_LOADS]
    return session.send(_requests(session, job, workload, last[0], "")) if last else None


def apply(
    session: Session, job: Job, workload: str, kinds: Collection[LoadKind] | None, before: Sent | None
) -> Iterator[Pressure]:
    """With `kinds`, only those loads, and no controls: that is all that a baseline has to show."""
    loads: list[Load] = []
    plans = list(_planner(session, job).loads())
    left_out = tuple(each for each in plans if isinstance(each, str))
    wanted = [each for each in plans if isinstance(each, Planned) and (kinds is None or each.kind in kinds)]
    yield (pressure := Pressure(left_out=left_out, adaptive=session.client._shape == "adaptive"))
    for number, planned in enumerate(wanted):
        requests, start = _requests(session, job, workload, planned, str(number)), time.perf_counter()
        sent = session.attempt(requests, planned.concurrency)
        if sent.fault and sent.fault.kind == "error" and not (session.health.usable and sent.traffic.failed):
            raise Interrupted(sent.fault)
        peak = max(reading.used for reading in readings_since(session, start, sent))
        early = ended_early(requests, sent, job.case.k)
        load = Load(kind=planned.kind, traffic=sent.traffic, peak=peak, fault=sent.fault, ended_early=early)
        if kinds is None and not sent.fault:
            earlier = before if planned.kind in LAST_LOADS else None
            load = load.model_copy(update={"controls": _controls(session, job, planned, requests, sent, earlier)})
        loads.append(load)
        yield pressure.model_copy(update={"loads": tuple(loads)})
        if load.fatal:
            return


def readings_since(session: Session, start: float, sent: Sent) -> list[MemoryReading]:
    try:
        return session.watch.since(start)
    except SetupError:
        if not sent.fault:
            raise
        # A server that takes its GPU down with it has still failed under this load.
        return session.watch.taken_since(start) or session.watch.readings[-1:]


def ended_early(requests: Sequence[CompletionRequest], sent: Sent, k: int) -> tuple[str, ...]:
    """A last draft that is lost at the limit is for `stopping` to judge. A chat's length in tokens is only a guess."""
    return tuple(
        reply.prompt_id
        for request, reply in zip(requests, sent.traffic.replies, strict=False)
        if request.openai is None and reply.finish and reply.count + k + 1 < request.max_tokens
        if reply.finish == "length" or (request.ignore_eos and not request.stop)
    )


def _planner(session: Session, job: Job) -> Planner:
    limits, layout, size = job.case.settings(MemorySettings), session.layout, job.sizes.of
    highest = max(settings.ladder_of(job.case, job.sizes))
    return Planner(
        layout=layout,
        room=encoding.room(min(session.settings.context, layout.kv_tokens or session.settings.context), 0),
        width=min(highest, layout.max_sequences or highest),
        k=job.case.k,
        block=session.client.cache_block(session.settings),
        reply=max(size(settings.PRESSURE_REPLY_TOKENS), 2 * job.case.k + 3),
        growth=size(settings.GROWTH_TOKENS),
        longest=limits.long_prompt_tokens or size(settings.LONG_PROMPT_TOKENS),
        most_tokens=limits.max_fill_tokens or size(settings.FILL_TOKENS),
    )


def _requests(session: Session, job: Job, workload: str, planned: Planned, name: str) -> list[CompletionRequest]:
    """Each prompt has other text in front, so that the prefix cache serves none."""
    source = job.sampler.first_workload if workload == REPETITIVE else workload
    filler = encoding.filler_of(session, job.sampler, source, min(_FILLER_TOKENS, session.settings.context // 8))
    # Such an engine would queue requests that run to their limit, and preempt none. Word cycles run on by themselves.
    free_to_stop = session.layout.reserves_fixed_length and planned.kind == "preempting"
    repeated = planned.kind in LAST_LOADS  # the same prompt both times, since other text may be harder to draft

    def request(index: int, size: Size) -> CompletionRequest:
        if size.cycle is None and not free_to_stop:
            (prompt,) = job.sampler.numbered(
                PROMPT_SALT, workload, range(_FIRST_PROMPT + index, _FIRST_PROMPT + index + 1)
            )
        else:
            prompt = _cycle(job, len(planned.sizes) + index if size.cycle is None else size.cycle)
        prompt = replace(prompt, id=f"{prompt.id}@{planned.kind}-{'again' if repeated else name}-{index}")
        (made,) = encoding.requests(session, [prompt], size.reply, input_tokens=size.prompt, timed=True, filler=filler)
        return replace(made, ignore_eos=not free_to_stop, recompute=repeated)

    return [request(*each) for each in enumerate(planned.sizes)]


def _cycle(job: Job, number: int) -> Prompt:
    """With twice the usual turns, to outweigh the text before it."""
    (cycle,) = job.sampler.numbered(PROMPT_SALT, REPETITIVE, range(_FIRST_PROMPT + number, _FIRST_PROMPT + number + 1))
    *turns, first = encoding.text_of(cycle).split()
    return replace(cycle, text="\n\n" + " ".join([*turns, *turns, first]))


def _controls(
    session: Session, job: Job, planned: Planned, requests: Sequence[CompletionRequest], sent: Sent, before: Sent | None
) -> tuple[Control, ...] | None:
    """Only word cycles count: requests that end in the same one get the same reply, and every method can draft it."""
    cycles: dict[int, list[tuple[CompletionRequest, Completion]]] = {}
    for size, request, completion in zip(planned.sizes, requests, sent.completions, strict=True):
        if size.cycle is not None:
            cycles.setdefault(size.cycle, []).append((request, completion))
    half_of_most = job.case.k / (job.case.k + 1) / 2

    def shortfall(pair: tuple[CompletionRequest, Completion]) -> float:
        return half_of_most * pair[1].count - (pair[1].drafts.accepted if pair[1].drafts else 0)

    if all(completion.drafts for completion in sent.completions):
        suspects = [own for own in cycles.values() if max(map(shortfall, own)) > 0]
    else:
        due = sum(shortfall(pair) for own in cycles.values() for pair in own)
        suspects = list(cycles.values()) if sent.traffic.drafts and sent.traffic.drafts.accepted < due else []
    controls = []
    for own in suspects:
        request = max(own, key=shortfall)[0]
        alone = before or session.send([_alone(request, planned, job.case.k)])
        alike = (each.prompt_id for each, got in own if _is_alike(job, each, got, alone.completions[0]))
        controls.append(Control(traffic=alone.traffic, alike=tuple(alike)))
    return tuple(controls) or None


def _alone(request: CompletionRequest, planned: Planned, k: int) -> CompletionRequest:
    """A prompt at the edge of a chunk was alone already, so its control ends just inside the chunk."""
    prompt = request.prompt[k + 2 :] if planned.kind == "chunk_edge" else request.prompt
    length = min(request.max_tokens, max(_LONGEST_CONTROL, 2 * k + 3))
    return replace(request, prompt_id=f"{request.prompt_id}-alone", prompt=prompt, max_tokens=length, recompute=True)


def _is_alike(job: Job, request: CompletionRequest, got: Completion, alone: Completion) -> bool:
    both = min(len(got.tokens), len(alone.tokens))
    if not both or got.tokens[:both] != alone.tokens[:both]:
        return False
    text = request.prompt[-_LONGEST_PERIOD:] + got.tokens
    keeps_to_cycle = any(text[turn:] == text[:-turn] for turn in range(1, _LONGEST_PERIOD + 1))
    # Prompt lookup may remember a reply, and draft it better the second time.
    return keeps_to_cycle or (got.count <= alone.count and not job.case.is_prompt_lookup)
