"""The requests that are worth sending with and without streaming, on this server and model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from specconform._evidence.chat import NO_ADAPTER, ChatReply, ChatRequest
from specconform._probing.chat import Chat
from specconform._probing.job import Job
from specconform.checks._shared import copy_prompts
from specconform.checks._shared.topics import Topic, Topics
from specconform.checks.streaming import inputs, questions, settings, topics
from specconform.checks.streaming.evidence import Answered

_FEWEST_WORDS = 3  # to repeat on another route or input
_WITH_LONG_THINKING = 2  # the variants of another route or input, if thinking cannot be turned off
# Left to the model, a call has to be found by the parser, and with two the end of one can meet the next in a chunk.
_WAYS_TO_CALL = ((2, "auto"), (1, "auto"), (1, "required"))


@dataclass(frozen=True)
class Planned:
    question: ChatRequest
    non_streaming: ChatReply | None = None
    words: tuple[str, ...] = ()
    thinks: bool = False


class Plan:
    """Sends the first request of each topic alone, to see whether and how the rest are worth sending."""

    def __init__(self, chat: Chat, starter: Topics, job: Job, adapters: Sequence[str]) -> None:
        self._chat, self._starter, self._sizes, self._adapters = chat, starter, job.sizes, adapters
        offsets = job.case.k + 1
        count, others = job.sizes.of(settings.VARIANTS_PER_OFFSET) * offsets, max(offsets, inputs.FEWEST_GARBLED)
        words = copy_prompts.words(job, settings.PROMPT_SALT, max(count, _FEWEST_WORDS + others))
        self._variants = [[*words[:number], *questions.MULTI_BYTE] for number in range(min(count, len(words)))]
        self._words = [tuple(words[: _FEWEST_WORDS + number]) for number in range(others)]
        self._others = [[*each, *questions.MULTI_BYTE[:3]] for each in self._words]
        self._planned: list[Planned] = []
        self.unserved: list[Answered] = []
        self.open_questions: list[ChatRequest] = []

    def add_completions(self) -> None:
        variants = self._variants[: self._sizes.of(settings.COMPLETION_VARIANTS)]
        self._add(self._start([questions.completion(parts) for parts in variants]))

    def add_chats(self) -> None:
        chats = self._start([questions.chat(parts) for parts in self._variants])
        self._add(chats, thinking=self._sizes.of(settings.THINKING_CHATS))
        way, called = self._add_tool_calls()
        for route in topics.ROUTES:
            plain = self._start([questions.chat(parts, route) for parts in self._others])
            with_tools = self._start([questions.tool_calls(parts, *way, route) for parts in self._others])
            self._add(plain, thinking=int(with_tools is None))
            self._add(with_tools, thinking=1, only_first=not called)
        self._add_input(questions.with_image)

    def add_adapters(self) -> None:
        for name in self._adapters:
            self._add_input(partial(questions.with_adapter, name=name))

    def take(self) -> list[Planned]:
        planned, self._planned = self._planned, []
        return planned

    def _add_input(self, given: Callable[[Sequence[ChatRequest]], list[ChatRequest]]) -> None:
        if self._add(self._start(given([questions.chat(parts) for parts in self._others]))):
            plain = questions.open_questions(NO_ADAPTER if self._adapters else None)
            controls = [self._starter.without_thinking(each) for each in plain]
            self.open_questions += given(controls) + ([] if self.open_questions else controls)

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
            self._planned.append(Planned(question, first, words, topic.always_thinks))
        # Each topic thinks in another variant, or a template's set phrases might end at one offset in all of them.
        start = sum(each.thinks for each in self._planned)
        for number in range(start, start + min(thinking, len(topic.thinking))):
            self._planned.append(Planned(topic.thinking[number % len(topic.thinking)], thinks=True))
        return True
