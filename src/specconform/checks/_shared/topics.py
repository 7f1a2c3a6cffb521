"""Starts a topic: chats that differ only a little. Thinking costs hundreds of tokens, so most are sent without it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._matrix.profiles import THINKING_TOKENS
from specconform._probing import thinking
from specconform._probing.chat import Chat
from specconform._probing.job import Job
from specconform._probing.session import Session

# For drafts, and because the other prompts of a topic may be a little longer than its first.
_MARGIN = 96
# For a server that cannot show a prompt as it is rendered with a switch.
_USUAL_SWITCHES = {"enable_thinking": False, "thinking": False}


@dataclass(frozen=True)
class Topic:
    questions: Sequence[ChatRequest]
    first: ChatReply  # to the first question, which was sent alone
    thinking: Sequence[ChatRequest] = ()  # the same questions with thinking on, if `questions` have it off
    always_thinks: bool = False  # at length, so `questions` have room for that


class Topics:
    def __init__(self, chat: Chat, session: Session, job: Job) -> None:
        self._chat, self._context, self._most = chat, session.settings.context, job.sizes.of(THINKING_TOKENS)
        self._opens, self._off = session.thinking.opens, session.thinking.off
        self._switch_untried = self._off is None
        self._longest_prompt = 0  # not every route counts it

    def start(self, questions: Sequence[ChatRequest]) -> Topic:
        if "messages" not in questions[0].body:
            return Topic(questions, self._chat.ask(questions[0]))
        off = self._off
        first = self._chat.ask(_switched(questions[0], off))
        self._longest_prompt = max(self._longest_prompt, first.prompt_tokens or 0)
        thinks = _ends_in_thought(first, opened=self._opens and not off)
        if thinks and self._switch_untried:
            self._switch_untried = False
            again = self._chat.ask(_switched(questions[0], _USUAL_SWITCHES))
            if not (again.error or again.reasoning or _ends_in_thought(again, opened=self._opens)):
                self._off = off = _USUAL_SWITCHES
                first, thinks = again, False
        limit = min(self._context - self._longest_prompt - _MARGIN, self._most)
        with_room = [_changed(each, max_tokens=max(each.body["max_tokens"], limit)) for each in questions]
        if thinks:
            return Topic(with_room, self._chat.ask(with_room[0]), always_thinks=True)
        return Topic([_switched(each, off) for each in questions], first, with_room if off else ())

    def without_thinking(self, question: ChatRequest) -> ChatRequest:
        return _switched(question, self._off)


def _ends_in_thought(answer: ChatReply, *, opened: bool) -> bool:
    """Without a reasoning parser the thinking is in the content."""
    return answer.finish == "length" and bool(answer.reasoning or thinking.split(answer.content, opened=opened)[0])


def _switched(question: ChatRequest, off: Mapping[str, Any] | None) -> ChatRequest:
    return _changed(question, chat_template_kwargs=dict(off)) if off else question


def _changed(question: ChatRequest, **keys: Any) -> ChatRequest:
    return question.model_copy(update={"body": question.body | keys})
