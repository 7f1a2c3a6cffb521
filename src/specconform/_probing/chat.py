"""A server's chat and completion routes: OpenAI's through the client that applications use, and those like them."""

import asyncio
import contextlib
import json
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from specconform._base import clock
from specconform._client import events, openai_client
from specconform._client.control import ControlError
from specconform._client.curl import curl
from specconform._client.exchange import HttpRequest
from specconform._client.hang import Activity, HangDetector, Limits, read_allowance
from specconform._evidence.chat import ChatReply, ChatRequest, ToolCall
from specconform._evidence.traffic import SpecDecodeCounts, total
from specconform._probing import faults
from specconform._probing.deadlines import Work, decode_steps
from specconform._probing.faults import Interrupted
from specconform._probing.routes import TRANSLATORS, storable
from specconform._probing.session import Session

if TYPE_CHECKING:
    import openai

_GREEDY = {"temperature": 0, "presence_penalty": 0, "frequency_penalty": 0}
_EXTENSIONS = ("chat_template_kwargs",)  # keys that the `openai` client does not know
_REFUSALS_INSIDE = (400, 404, 405, 422)  # inside an HTTP 200, any 5xx is a failure
_REFUSALS = (*_REFUSALS_INSIDE, 501)
_UNSUPPORTED = "is not supported"  # some engines say so with HTTP 500
_WATCH_SECONDS = 0.1
_ERROR_SHOWN = 300
_CHARACTERS_PER_TOKEN = 2  # few, so that a deadline errs on the long side


class Chat:
    """An error is an answer too. Only a server that hangs or dies raises Interrupted."""

    def __init__(self, session: Session, client: "openai.AsyncOpenAI", runner: asyncio.Runner) -> None:
        self._session, self._client, self._runner = session, client, runner
        self._model = session.client.control.json("/v1/models")["data"][0]["id"]
        self._activity = Activity()

    def command(self, question: ChatRequest, *, stream: bool = False) -> str:
        return curl(self._request(question, stream))

    def ask(self, question: ChatRequest, *, stream: bool = False) -> ChatReply:
        return self.ask_together([question], stream=stream)[0]

    def ask_together(
        self, questions: Sequence[ChatRequest], *, stream: bool = False, concurrency: int | None = None
    ) -> list[ChatReply]:
        """All at once, or in order with `concurrency` of them in flight."""
        if not questions:
            return []
        session, width = self._session, min(concurrency or len(questions), len(questions))
        session.progress.detail = questions[0].topic
        before = session.counters.read()
        start, suspended = clock.now(), clock.suspended()
        with session.serving():
            answers, stall = self._runner.run(self._watch(questions, stream, width))
        seconds, suspended = clock.now() - start, clock.suspended() - suspended
        session.served += len(questions)
        served = (question for question, answer in zip(questions, answers, strict=True) if not answer.refused)
        session.tally.note_requests([self._request(question, stream) for question in served], width)
        failed = [question for question, answer in zip(questions, answers, strict=True) if answer.error]
        broken = [answer.error for answer in answers if answer.error and not answer.refused]
        if fault := (session.health.hung(stall) if stall else session.health.death(wait=bool(broken))):
            request = self.command((failed or questions)[0], stream=stream)
            raise Interrupted(fault.model_copy(update={"request": request}))
        if suspended and broken:
            raise faults.lost_while_suspended(suspended, f"a request failed: {broken[0]}")
        # Only the replies of OpenAI's two routes can carry counts.
        counts = [answer.drafts for question, answer in zip(questions, answers, strict=True) if not question.route]
        drafts = session.counters.drafts_since(before) or (total(counts) if counts else None)
        if not suspended and all(answer.count for answer in answers):
            steps = decode_steps(sum(answer.count or 0 for answer in answers), drafts, session.client.k)
            longest = max(answer.prompt_tokens or 0 for answer in answers)
            session.deadlines.note_steps(width, seconds * width, steps, longest)
        shares = [drafts, *[SpecDecodeCounts()] * (len(answers) - 1)]
        return [answer.model_copy(update={"drafts": share}) for answer, share in zip(answers, shares, strict=True)]

    def _request(self, question: ChatRequest, stream: bool) -> HttpRequest:
        path, body, options = self._parts(question, stream)
        return HttpRequest(path, body | options, stream)

    def _parts(self, question: ChatRequest, stream: bool) -> tuple[str, dict[str, Any], dict[str, Any]]:
        client, body = self._session.client, {"model": self._model} | _GREEDY | question.body
        if translator := TRANSLATORS.get(question.route):
            return translator.path, translator.request(body) | ({"stream": True} if stream else {}), {}
        path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        options = {key: body.pop(key) for key in _EXTENSIONS if key in body}
        if question.adapter is not None:
            options |= client._lora_options(question.adapter)
        return path, body, client.openai_options(path, stream) | options

    async def _watch(
        self, questions: Sequence[ChatRequest], stream: bool, width: int
    ) -> tuple[list[ChatReply], str | None]:
        """The client's own timeout starts anew with every byte, so keep-alive comments would defeat it."""

        def limits() -> Limits:
            waiting = [question for question, task in zip(questions, tasks, strict=True) if not task.done()]
            return scaled([_work(question) for question in waiting[:width]])

        async def in_turn(question: ChatRequest) -> ChatReply:
            async with slots:
                return await self._answer(question, stream)

        self._activity, scaled = Activity(), self._session.limits_for_one_load()
        detector, stall = HangDetector(self._session.endpoint, stream, limits), None
        slots = asyncio.Semaphore(width)
        tasks = [asyncio.create_task(in_turn(question)) for question in questions]
        while not stall and (await asyncio.wait(tasks, timeout=_WATCH_SECONDS))[1] and self._session.health.usable:
            stall = detector.check(sum(task.done() for task in tasks), self._activity)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return [ChatReply(error="cut off") if task.cancelled() else task.result() for task in tasks], stall

    async def _answer(self, question: ChatRequest, stream: bool) -> ChatReply:
        messages: list[dict[str, Any]] = []
        client = self._session.client
        try:
            await self._receive(question, stream, messages)
            if translator := TRANSLATORS.get(question.route):
                return translator.reply(messages, question.body["max_tokens"], streamed=stream)
            return joined(messages, client.openai_drafts(messages))
        except events.BadReply as error:
            return ChatReply(error=str(error), refused=error.status in _REFUSALS_INSIDE)
        except _HttpError as error:
            refused = error.status in _REFUSALS or (error.status == 500 and _UNSUPPORTED in str(error))
            return ChatReply(error=str(error)[:_ERROR_SHOWN], refused=refused)
        except Exception as error:
            if format_error := client.openai_format_error(messages):
                return ChatReply(error=f"the reply is not in the OpenAI format ({format_error})")
            raise faults.parser_bug(error, self.command(question, stream=stream)) from error

    async def _receive(self, question: ChatRequest, stream: bool, messages: list[dict[str, Any]]) -> None:
        import httpx
        import openai

        path, body, options = self._parts(question, stream)
        route: Any = self._client.chat.completions if "messages" in body else self._client.completions
        try:
            if question.route:
                reply = await openai_client.post(self._client, path, body, stream=stream)
            else:
                reply = await route.create(**body, extra_body=options, timeout=None)
            if not stream:
                messages.append(_message_of(reply, 0))
                return
            head, allowance = openai_client.keep_head(reply.response), read_allowance(_work(question).max_tokens)
            async for chunk in reply:
                if len(messages) < allowance:
                    self._activity.last_progress = time.perf_counter()
                else:
                    self._activity.last_excess = time.perf_counter()
                messages.append(_message_of(chunk, len(messages)))
            if not messages:
                raise events.without_messages(bytes(head))
        except openai.APIStatusError as error:
            raise _HttpError(error.message, error.status_code) from error
        except (openai.APIError, httpx.HTTPError) as error:
            if said := getattr(error, "body", None):
                raise events.error_inside(said, len(messages)) from error
            raise _HttpError(str(error) or type(error).__name__) from error
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise events.BadReply(f"the reply is not in the OpenAI format ({repr(error)[:_ERROR_SHOWN]})") from error


def _work(question: ChatRequest) -> Work:
    return Work(len(json.dumps(question.body)) // _CHARACTERS_PER_TOKEN, question.body["max_tokens"])


class _HttpError(ControlError):
    """The request failed at the HTTP level, and not with an error inside an HTTP 200."""


def _message_of(parsed: Any, earlier_messages: int) -> dict[str, Any]:
    """The client hands on whatever it cannot make a model of, and most errors inside an HTTP 200."""
    if not hasattr(parsed, "to_dict"):
        raise events.BadReply(f"the reply is not in the OpenAI format ({repr(parsed)[:_ERROR_SHOWN]})")
    message: dict[str, Any] = parsed.to_dict(warnings=False)
    if error := events.error_in(message) or _abort_in(message):
        raise events.error_inside(error, earlier_messages)
    return message


def _abort_in(message: dict[str, Any]) -> object | None:
    """An engine may pass on its native finish reason, which holds a status and a message."""
    match message:
        case {"choices": [{"finish_reason": dict() as reason}, *_]} if reason.get("type") == "abort":
            return reason
    return None


@contextlib.contextmanager
def chatting(session: Session) -> Iterator[Chat]:
    if session.stand_in_chat:
        yield session.stand_in_chat
        return
    client = openai_client.asynchronous(session.endpoint)
    with asyncio.Runner() as runner, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "deprecated", DeprecationWarning)  # OpenAI's own completions route is
        try:
            yield Chat(session, client, runner)
        finally:
            runner.run(client.close())


def joined(messages: Sequence[dict[str, Any]], drafts: SpecDecodeCounts | None) -> ChatReply:
    choices = [choice for message in messages for choice in message.get("choices") or ()]
    parts = [choice.get("message") or choice.get("delta") or {"content": choice.get("text")} for choice in choices]
    calls: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for part in parts:
        for place, call in enumerate(part.get("tool_calls") or ()):
            index = call.get("index") if len(parts) > 1 else None  # only a stream needs it to join calls
            calls[place if index is None else index].append(call.get("function") or {})
    usage: dict[str, Any] = next((message["usage"] for message in reversed(messages) if message.get("usage")), {})
    finish = next((choice["finish_reason"] for choice in choices if choice.get("finish_reason")), None)
    unfinished = "the reply ended without a finish reason" if finish is None else f"the reply ended with {finish!r}"
    return ChatReply(
        content=_text(parts, "content"),
        reasoning=_text(parts, "reasoning") or _text(parts, "reasoning_content"),
        tool_calls=tuple(ToolCall(name=_text(f, "name"), arguments=_text(f, "arguments")) for f in calls.values()),
        finish=finish,
        prompt_tokens=usage.get("prompt_tokens"),
        count=usage.get("completion_tokens"),
        error=unfinished if finish in (None, "abort", "error") else None,
        drafts=drafts,
    )


def _text(parts: Sequence[dict[str, Any]], key: str) -> str:
    return storable("".join(part.get(key) or "" for part in parts))
