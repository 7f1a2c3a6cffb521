"""Sends each request with and without streaming: all in one batch, and then alone where the two replies differ.

The baseline repeats only what is in doubt, and the open questions with an image or an adapter.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from specconform._evidence.chat import ChatRequest
from specconform._matrix.profiles import BATCH_CONCURRENCY
from specconform._probing.chat import Chat, chatting
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import greedy_chats
from specconform.checks._shared.topics import Topics
from specconform.checks.streaming import drift, inputs, settings, topics
from specconform.checks.streaming.differences import Differences, differences, has_forked, standing
from specconform.checks.streaming.evidence import Answered, StreamPair, StreamPairs
from specconform.checks.streaming.plan import Plan, Planned

_MOST_CONFIRMED = 3  # for each topic


def record(session: Session, job: Job) -> Iterator[StreamPairs]:
    adapters, untouched = _adapters(session)
    with chatting(session) as chat:
        plan = Plan(chat, Topics(chat, session, job), job, adapters or ())
        plan.add_completions()
        if session.chat:
            plan.add_chats()
        comparisons, overloaded = _compared(chat, plan.take(), job)
        _before_adapters(session, adapters)
        plan.add_adapters()
        with_adapters, overloaded_adapters = _compared(chat, plan.take(), job)
        answers = _answers(chat, plan.open_questions, job.sizes.of(BATCH_CONCURRENCY))
    left_out = () if session.chat else ("chat and tool calls (the model has chat = false)",)
    yield StreamPairs(
        comparisons=(*comparisons, *with_adapters),
        left_out=left_out + untouched,
        unserved=tuple(plan.unserved),
        overloaded=overloaded + overloaded_adapters,
        answers=answers,
        adapters=adapters,
    )


def repeat(session: Session, earlier: Sequence[tuple[Job, StreamPairs]]) -> Iterator[StreamPairs]:
    adapters, _ = _adapters(session)
    width, runs = earlier[0][0].sizes.of(BATCH_CONCURRENCY), [made for _, made in earlier]
    with chatting(session) as chat:
        first = _repeated(chat, runs, width, lambda question: question.adapter is None)
        _before_adapters(session, adapters)
        last = _repeated(chat, runs, width, lambda question: question.adapter is not None)
    given = {each.question.key: each.question for made in runs for each in drift.answers_with_input(made)}
    yield StreamPairs(
        comparisons=first.comparisons + last.comparisons,
        overloaded=first.overloaded + last.overloaded,
        answers=first.answers + last.answers,
        with_logprobs=greedy_chats.ask_the_baseline(session, list(given.values()), width),
        adapters=adapters,
    )


def _adapters(session: Session) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Those to test, and why any are left out."""
    listed = tuple(session.client._lora_adapters()) if session.chat else None
    if listed and session.attached and session.client._caches_across_adapters:
        return (), ("LoRA adapters (they would stay in the prefix cache of an attached server)",)
    return listed, ()


def _before_adapters(session: Session, adapters: Sequence[str] | None) -> None:
    """Requests that choose an adapter come last, since what they leave in the cache may reach any later request."""
    session.spoiled |= bool(adapters) and session.client._caches_across_adapters


def _compared(chat: Chat, planned: Sequence[Planned], job: Job) -> tuple[list[StreamPair], tuple[Answered, ...]]:
    planned = sorted(planned, key=lambda each: not each.thinks)  # the longest start first
    pairs, overloaded = _first_round(chat, planned, job.sizes.of(BATCH_CONCURRENCY))
    thinking = {each.question.key for each in planned if each.thinks}
    comparisons = _settle(chat, [pair for pair in pairs if pair.question.key not in thinking])
    thoughts = [pair for pair in pairs if pair.question.key in thinking]
    comparisons += _settle_thinking(chat, thoughts, comparisons, job.sizes.of(settings.THINKING_ALONE))
    return comparisons, overloaded


def _repeated(chat: Chat, runs: Sequence[StreamPairs], width: int, due: Callable[[ChatRequest], bool]) -> StreamPairs:
    def distinct(asked: Iterable[ChatRequest]) -> list[ChatRequest]:
        return list({each.key: each for each in asked if due(each)}.values())

    loaded = distinct(each.question for made in runs if made.overloaded for each in made.comparisons)
    batch = sorted(map(Planned, loaded), key=lambda each: -each.question.body["max_tokens"])
    _, overloaded = _first_round(chat, batch, width)
    different = [each for made in runs for each in made.comparisons if standing(each) == "different"]
    known = [differences(each) for each in different]
    comparisons = tuple(
        _confirmed(chat, _pairs(chat, [Planned(question)], 1)[0], known)
        for question in distinct(each.question for each in different)
    )
    doubted = (each for made in runs for each in inputs.for_the_baseline(made))
    unserved = (each.question for made in runs for each in made.unserved)
    answers = _answers(chat, distinct((*doubted, *unserved)), width)
    return StreamPairs(comparisons=comparisons, overloaded=overloaded, answers=answers)


def _first_round(chat: Chat, planned: Sequence[Planned], width: int) -> tuple[list[StreamPair], tuple[Answered, ...]]:
    """Also returns the requests that failed only in the batch. One that fails alone too stands for its topic's."""
    pairs, overloaded, broken = [], [], set()
    for each, pair in zip(planned, _pairs(chat, planned, width), strict=True):
        if not (failure := _failure(chat, pair)):
            pairs.append(pair)
        elif each.question.topic not in broken:
            pairs += _pairs(chat, [each], 1)
            if _failure(chat, pairs[-1]):
                broken.add(each.question.topic)
            else:
                overloaded.append(failure)
    return pairs, tuple(overloaded)


def _failure(chat: Chat, pair: StreamPair) -> Answered | None:
    for stream, reply in (True, pair.streamed[-1]), (False, pair.non_streaming[-1]):
        if reply.error:
            return Answered(question=pair.question, command=chat.command(pair.question, stream=stream), reply=reply)
    return None


def _pairs(chat: Chat, planned: Sequence[Planned], width: int) -> list[StreamPair]:
    missing = [each.question for each in planned if each.non_streaming is None]
    non_streaming = iter(chat.ask_together(missing, concurrency=width))
    streams = chat.ask_together([each.question for each in planned], stream=True, concurrency=width)
    return [
        StreamPair(
            question=each.question,
            command=chat.command(each.question, stream=True),
            non_streaming=(each.non_streaming or next(non_streaming),),
            streamed=(streamed,),
            words=each.words,
        )
        for each, streamed in zip(planned, streams, strict=True)
    ]


def _settle(chat: Chat, pairs: Sequence[StreamPair]) -> list[StreamPair]:
    """Confirming a difference takes 14 requests, so one in the same parts of a reply is confirmed only a few times."""
    settled = []
    confirmed: dict[str, list[Differences]] = defaultdict(list)
    for pair in pairs:
        known, most = confirmed[pair.question.topic], 1 if topics.trigger(pair.question) else _MOST_CONFIRMED
        seen = sum(each.keys() == differences(pair).keys() for each in known) >= most
        settled.append(pair if seen else _confirmed(chat, pair, known))
        known += [differences(settled[-1])] if standing(settled[-1]) == "different" else []
    return settled


def _settle_thinking(
    chat: Chat, pairs: Sequence[StreamPair], earlier: Sequence[StreamPair], alone: int
) -> list[StreamPair]:
    """As `_settle`, for replies that take long. Two that have forked show nothing, and only a few get another try."""
    seen = [differences(each).keys() for each in earlier if standing(each) == "different"]
    alone -= sum(standing(each) == "equal" for each in pairs)
    settled = []
    # Those first that differ in more than their thinking.
    for pair in sorted(pairs, key=lambda each: not differences(each).keys() - {"reasoning", "usage"}):
        latest = pair
        if has_forked(latest) and alone > 0:
            latest, alone = _another_round(chat, latest), alone - 1
        while standing(latest) == "open" and not has_forked(latest) and differences(latest).keys() not in seen:
            latest = _another_round(chat, latest)
        seen += [differences(latest).keys()] if standing(latest) == "different" else []
        settled.append(latest)
    return settled


def _confirmed(chat: Chat, pair: StreamPair, known: Sequence[Differences]) -> StreamPair:
    """Until it is settled, or shows a difference that is known already."""
    while standing(pair) == "open" and differences(pair) not in known:
        pair = _another_round(chat, pair)
    return pair


def _another_round(chat: Chat, pair: StreamPair) -> StreamPair:
    # The order changes, so that a server whose state alternates cannot keep step with it.
    order = (True, False) if len(pair.non_streaming) % 2 else (False, True)
    replies = {stream: chat.ask(pair.question, stream=stream) for stream in order}
    more = {"non_streaming": (*pair.non_streaming, replies[False]), "streamed": (*pair.streamed, replies[True])}
    return pair.model_copy(update=more)


def _answers(chat: Chat, asked: Sequence[ChatRequest], width: int) -> tuple[Answered, ...]:
    replies = zip(asked, chat.ask_together(asked, concurrency=width), strict=True)
    return tuple(Answered(question=each, command=chat.command(each), reply=reply) for each, reply in replies)
