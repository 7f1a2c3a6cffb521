"""Times a ladder of prompt lengths. Some drafters slow a server only on long prompts, which few workloads have."""

from collections.abc import Iterable, Iterator, Sequence

from specconform._probing import encoding
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks.speedup.evidence import LONG_PROMPTS, LongPrompts
from specconform.checks.speedup.settings import PROMPT_LENGTHS, PROMPT_SALT, SpeedupSettings

_REPLY_TOKENS = 64
_FIRST_PROMPT = 10**8 - 2 * 10**5  # where no sample reaches
_LEAST_STEP = 1.5  # times as long as the rung below, for one that the context has shortened
# The first prompt of a length may compile kernels, so the speculative server gets two. A slow baseline raises no alarm.
_ON_SPECULATIVE, _ON_BASELINE = 2, 1


def _workload_of(job: Job) -> str | None:
    """The first that is timed at concurrency 1, and has text. None if its test is not selected."""
    fitting = (
        name for name in job.sampler.names if 1 in (w := job.sampler.workload(name)).concurrency and not w.random
    )
    name = next(fitting, None)
    return name if (name, 1) in job.loads("speedup") else None


def _lengths_for(session: Session, job: Job) -> list[int]:
    given, settings = job.case.settings(SpeedupSettings).prompt_lengths, session.settings
    longest = encoding.room(min(settings.context, settings.kv_tokens or settings.context), _REPLY_TOKENS)
    lengths: list[int] = []
    for length in sorted(set(job.sizes.of(PROMPT_LENGTHS) if given is None else given)):
        if length <= longest:
            lengths.append(length)
        elif longest >= _LEAST_STEP * (lengths[-1] if lengths else length / 4):
            lengths.append(longest)
    return lengths


def record(session: Session, job: Job) -> Iterator[LongPrompts]:
    if not (name := _workload_of(job)):
        return
    lengths, given = _lengths_for(session, job), job.case.settings(SpeedupSettings).prompt_lengths or ()
    unfit = tuple(f"prompts of {each:,} tokens (they do not fit the server)" for each in given if each not in lengths)
    if lengths or unfit:
        yield from _climb(session, job, LongPrompts(workload=name, left_out=unfit), lengths, _ON_SPECULATIVE)


def repeat(session: Session, job: Job, earlier: Sequence[LongPrompts]) -> Iterator[LongPrompts]:
    if lengths := sorted({length for each in earlier for length in each.by_length}):
        yield from _climb(session, job, LongPrompts(workload=earlier[0].workload), lengths, _ON_BASELINE)


def _climb(
    session: Session, job: Job, ladder: LongPrompts, lengths: Iterable[int], requests: int
) -> Iterator[LongPrompts]:
    """Yields before the first request too, so that a crash is seen as this ladder's."""
    yield ladder
    name = ladder.workload
    for length in lengths:
        first = _FIRST_PROMPT - _ON_SPECULATIVE * length
        prompts = job.sampler.numbered(PROMPT_SALT, name, range(first, first + requests))
        filler = encoding.filler_of(session, job.sampler, name, length)
        asked = encoding.requests(session, prompts, _REPLY_TOKENS, input_tokens=length, filler=filler, stream=True)
        sent = session.attempt(asked, 1, timed_as=LONG_PROMPTS)
        if sent.fault and sent.fault.kind == "error" and session.health.usable:
            refused = f"prompts of {length:,} tokens ({sent.fault.message})"
            ladder = ladder.model_copy(update={"left_out": (*ladder.left_out, refused)})
            break
        if sent.fault:
            raise Interrupted(sent.fault)
        yield (ladder := ladder.model_copy(update={"rungs": (*ladder.rungs, sent.traffic)}))
    yield ladder.model_copy(update={"finished": True})
