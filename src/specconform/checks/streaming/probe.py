"""Sends each request with and without streaming: all in one batch, and then alone where the two replies differ.

The baseline repeats only what is in doubt.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._matrix.profiles import BATCH_CONCURRENCY
from specconform._probing.chat import Chat, chatting
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import copy_prompts
from specconform.checks._shared.topics import Topic, Topics
from specconform.checks.streaming import inputs, questions, settings, topics
from specconform.checks.streaming.differences import Differences, differences, has_forked, standing
from specconform.checks.streaming.evidence import Answered, StreamPair, StreamPairs

_MOST_CONFIRMED = 3  # for each topic
_FEWEST_WORDS = 3  # to repeat on another route or input
_WITH_LONG_THINKING = 2  # the variants of another route or input, if thinking cannot be turned off
# Left to the model, a call has to be found by the parser, and with two the end of one can meet the next in a chunk.
_WAYS_TO_CALL = ((2, "auto"), (1, "auto"), (1, "required"))


@dataclass(frozen=True)
class _Planned:
    question: ChatRequest
    non_streaming: ChatReply | None = None
    words: tuple[str, ...] = ()
    thinks: bool = False


def record(session: Session, job: Job) -> Iterator[StreamPairs]:
    adapters = tuple(session.client._lora_adapters()) if session.chat else None
    width = job.sizes.of(BATCH_CONCURRENCY)
    with chatting(session) as chat:
        plan = _Plan(chat, Topics(chat, session, job), job)
        plan.add_completions()
        if adapters is not None:
            plan.add_chats(adapters)
        planned = sorted(plan.planned, key=lambda each: not each.thinks)  # the longest start first
        pairs, overloaded = _first_round(chat, planned, width)
        thinking = {each.question.key for each in planned if each.thinks}
        comparisons = _settle(chat, [pair for pair in pairs if pair.question.key not in thinking])
        thoughts = [pair for pair in pairs if pair.question.key in thinking]
        comparisons += _settle_thinking(chat, thoughts, comparisons, job.sizes.of(settings.THINKING_ALONE))
        answers = _answers(chat, plan.open_questions, width)
    left_out = () if session.chat else ("chat and tool calls (the model has chat = false)",)
    yield StreamPairs(
        comparisons=tuple(comparisons),
        left_out=left_out,
        unserved=tuple(plan.unserved),
        overloaded=overloaded,
        answers=answers,
        adapters=adapters,
    )


def repeat(session: Session, earlier: Sequence[tuple[Job, StreamPairs]]) -> Iterator[StreamPairs]:
    different = [each for _, made in earlier for each in made.comparisons if standing(each) == "different"]
    known = [differences(each) for each in different]
    unserved = {each.question.key: each.question for _, made in earlier for each in made.unserved}
    doubted = {each.key: each for _, made in earlier for each in inputs.for_the_baseline(made)}
    loaded = {each.question.key: each.question for _, made in earlier if made.overloaded for each in made.comparisons}
    batch = sorted(map(_Planned, loaded.values()), key=lambda each: -each.question.body["max_tokens"])
    width = earlier[0][0].sizes.of(BATCH_CONCURRENCY)
    with chatting(session) as chat:
        _, overloaded = _first_round(chat, batch, width)
        comparisons = [
            _confirmed(chat, _pairs(chat, [_Planned(question)], 1)[0], known)
            for question in {each.question.key: each.question for each in different}.values()
        ]
        answers = _answers(chat, list((doubted | unserved).values()), width)
    adapters = tuple(session.client._lora_adapters()) if session.chat else None
    yield StreamPairs(comparisons=tuple(comparisons), overloaded=overloaded, answers=answers, adapters=adapters)


class _Plan:
    """Sends the first request of each topic alone, to see whether and how the rest are worth sending."""

    def __init__(self, chat: Chat, starter: Topics, job: Job) -> None:
        self._chat, self._starter, self._sizes = chat, starter, job.sizes
        offsets = job.case.k + 1
        count, others = job.sizes.of(settings.VARIANTS_PER_OFFSET) * offsets, max(offsets, inputs.FEWEST_GARBLED)
        words = copy_prompts.words(job, settings.PROMPT_SALT, max(count, _FEWEST_WORDS + others))
        self._variants = [[*words[:number], *questions.MULTI_BYTE] for number in range(min(count, len(words)))]
        self._words = [tuple(words[: _FEWEST_WORDS + number]) for number in range(others)]
        self._others = [[*each, *questions.MULTI_BYTE[:3]] for each in self._words]
        self.planned: list[_Planned] = []
        self.unserved: list[Answered] = []
        self.open_questions: list[ChatRequest] = []

    def add_completions(self) -> None:
        variants = self._variants[: self._sizes.of(settings.COMPLETION_VARIANTS)]
        self._add(self._start([questions.completion(parts) for parts in variants]))

    def add_chats(self, adapters: Sequence[str]) -> None:
        chats = self._start([questions.chat(parts) for parts in self._variants])
        self._add(chats, thinking=self._sizes.of(settings.THINKING_CHATS))
        way, called = self._add_tool_calls()
        for route in topics.ROUTES:
            plain = self._start([questions.chat(parts, route) for parts in self._others])
            with_tools = self._start([questions.tool_calls(parts, *way, route) for parts in self._others])
            self._add(plain, thinking=int(with_tools is None))
            self._add(with_tools, thinking=1, only_first=not called)
        chats_with = [questions.chat(parts) for parts in self._others]
        controls = [self._starter.without_thinking(each) for each in questions.open_questions()]
        if self._add(self._start(questions.with_image(chats_with))):
            self.open_questions += questions.with_image(controls)
        for name in adapters:
            if self._add(self._start(questions.with_adapter(chats_with, name))):
                self.open_questions += questions.with_adapter(controls, name)
        self.open_questions += controls if self.open_questions else ()

    def _add_tool_calls(self) -> tuple[tuple[int, str], bool]:
        """Returns the way that got a call, or else a reply, and whether it got a call."""
        served: tuple[Topic | None, tuple[int, str]] = None, _WAYS_TO_CALL[1]
        for calls, choice in _WAYS_TO_CALL:
            if choice == "auto" and served[0]:
                continue
            topic = self._start([questions.tool_calls(parts, calls, choice) for parts in self._variants])
            if topic and topic.first.tool_calls:
                self._add(topic, thinking=1)
                return (calls, choice), True
            if topic and not served[0]:
                served = topic, (calls, choice)
        self._add(served[0], thinking=1, only_first=True)
        return (1, served[1][1]), False

    def _start(self, variants: Sequence[ChatRequest]) -> Topic | None:
        topic = self._starter.start(variants)
        if topic.first.error:
            question = topic.questions[0]
            self.unserved.append(Answered(question=question, command=self._chat.command(question), reply=topic.first))
        return None if topic.first.error else topic

    def _add(self, topic: Topic | None, thinking: int = 0, *, only_first: bool = False) -> bool:
        if topic is None:
            return False
        other = topics.trigger(topic.questions[0]) is not None
        # It takes more than a few replies to show that they are garbled.
        few = other and topic.always_thinks and not inputs.lacks_words(topic.first, self._words[0])
        count = 1 if only_first else _WITH_LONG_THINKING if few else None
        for number, question in enumerate(topic.questions[:count]):
            first, words = None if number else topic.first, self._words[number] if other else ()
            self.planned.append(_Planned(question, first, words, topic.always_thinks))
        # Each topic thinks in another variant, or a template's set phrases might end at one offset in all of them.
        start = sum(each.thinks for each in self.planned)
        for number in range(start, start + min(thinking, len(topic.thinking))):
            self.planned.append(_Planned(topic.thinking[number % len(topic.thinking)], thinks=True))
        return True


def _first_round(chat: Chat, planned: Sequence[_Planned], width: int) -> tuple[list[StreamPair], tuple[Answered, ...]]:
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


def _pairs(chat: Chat, planned: Sequence[_Planned], width: int) -> list[StreamPair]:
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
