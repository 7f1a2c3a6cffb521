"""Sends a few tool chats over and over, many at once, with thinking on."""

import itertools
from collections.abc import Iterator, Sequence

from specconform._base import clock
from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.traffic import SpecDecodeCounts
from specconform._probing.chat import Chat, chatting
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import copy_prompts
from specconform.checks._shared.topics import Topics
from specconform.checks._shared.violations import attribute
from specconform.checks.soak import settings, tool_chats
from specconform.checks.soak.evidence import ToolChat

_PROMPTS = 16  # each has one word more than the last
_ANSWER_TOKENS = 96
_WAVES = 4  # of the concurrency, between two looks at the faults and the clock
_LEAST_SECONDS = 600
_REASONING_KEPT = 200
# After a first fault, it goes on for a few more, since one may be the model's own.
_ENOUGH_FAULTS, _MORE_CHATS, _MORE_TIME = 5, 4, 2
# So many faults against none are beyond chance in samples of one size. For fewer, the baseline's is larger.
_CLEAR_FAULTS, _LARGER_BASELINE = 13, 3


def record(session: Session, job: Job) -> tuple[tuple[ToolChat, ...], str | None]:
    """Also returns why none could be sent, if so."""
    limits = job.case.settings(settings.SoakSettings)
    wanted = job.sizes.of(settings.TOOL_CHATS) if limits.tool_chats is None else limits.tool_chats
    if not session.chat or not wanted:
        return (), "tool_chats is 0" if session.chat else "the model has chat = false"
    with chatting(session) as chat:
        topics, words = Topics(chat, session, job), copy_prompts.words(job, settings.PROMPT_SALT, _PROMPTS)
        for choice in "auto", "required":
            topic = topics.start([_question(words[:count], choice) for count in range(1, _PROMPTS + 1)])
            if topic.first.tool_calls:
                break
        else:
            return (), topic.first.error or "the model made no call"
        start, seconds = clock.now(), max(limits.seconds, _LEAST_SECONDS)
        for chats in _send(chat, job, topic.thinking or topic.questions):
            unsure = 0 < len(list(tool_chats.faults(chats))) < _ENOUGH_FAULTS
            most, longest = (_MORE_CHATS * wanted, _MORE_TIME * seconds) if unsure else (wanted, seconds)
            if tool_chats.sent(chats) >= most or clock.now() - start >= longest:
                break
    return chats, None


def repeat(session: Session, job: Job, doubted: Sequence[Sequence[ToolChat]]) -> tuple[ToolChat, ...]:
    def is_settled(ours: Sequence[ToolChat], theirs: Sequence[ToolChat]) -> bool:
        found = attribute(tool_chats.faults(ours), tool_chats.faults(theirs))
        clear = len(found) >= _CLEAR_FAULTS or all(each.in_baseline for each in found)
        return tool_chats.sent(theirs) >= tool_chats.sent(ours) * (1 if clear else _LARGER_BASELINE)

    questions = {each.question.key: each.question for chats in doubted for each in chats}
    with chatting(session) as chat:
        looks = _send(chat, job, list(questions.values()))
        return next(theirs for theirs in looks if all(is_settled(ours, theirs) for ours in doubted))


def _send(chat: Chat, job: Job, questions: Sequence[ChatRequest]) -> Iterator[tuple[ToolChat, ...]]:
    """Yields all the evidence so far, without end. Every other time the chats are streamed."""
    chats = [ToolChat(question=question, command=chat.command(question)) for question in questions]
    places, width = itertools.cycle(range(len(chats))), job.sizes.of(settings.TOOL_CONCURRENCY)
    for stream in itertools.cycle((False, True)):
        batch = list(itertools.islice(places, _WAVES * width))
        replies = chat.ask_together([questions[place] for place in batch], stream=stream, concurrency=width)
        for place, reply in zip(batch, replies, strict=True):
            chats[place] = _with(chats[place], reply, chat.command(questions[place], stream=stream))
        yield tuple(chats)


def _with(chat: ToolChat, reply: ChatReply, command: str) -> ToolChat:
    more: dict[str, object] = {"sent": chat.sent + 1}
    if reply.drafts:
        more["drafts"] = (chat.drafts or SpecDecodeCounts()) + reply.drafts
    if tool_chats.is_complete(reply):
        more["preambles"] = tuple(dict.fromkeys((*chat.preambles, reply.content.strip())))
    else:
        kept = reply.model_copy(update={"reasoning": reply.reasoning[-_REASONING_KEPT:], "drafts": None})
        more |= {"incomplete": (*chat.incomplete, kept), "command": chat.command if chat.incomplete else command}
    return chat.model_copy(update=more)


def _question(words: list[str], choice: str) -> ChatRequest:
    body = copy_prompts.tool_request(copy_prompts.object_of(text={"type": "string"}), {"text": " ".join(words)})
    return ChatRequest(topic="tool chats", body=body | {"tool_choice": choice, "max_tokens": _ANSWER_TOKENS})
