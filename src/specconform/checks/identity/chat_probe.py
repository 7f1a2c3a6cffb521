"""Both arms get the same messages on the route that users call, and each applies its own template and parsers."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

from specconform._client import events
from specconform._client.control import ControlError
from specconform._client.curl import curl
from specconform._client.exchange import Exchange, HttpRequest
from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.scores import ChatExchange, ChatToken
from specconform._probing.chat import joined
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared.noise import NEVER_NOISE
from specconform.checks.identity import settings

_ROUTE = "/v1/chat/completions"
_GREEDY = {"temperature": 0, "presence_penalty": 0, "frequency_penalty": 0}
_LOGPROBS = {"logprobs": True, "top_logprobs": 20}
_REFUSALS = (400, 404, 405, 422, 501)
_THINGS = ("bridge", "kettle", "bicycle", "harbour", "violin", "glacier", "compass", "lantern", "meadow", "ladder")
_TASKS = (
    "Explain the word {}, and how it differs from the word {}.",
    "Write the words {0}, {1}, {0}, {1} on ten numbered lines.",
    "Write a Python function that counts the words {} and {} in a text.",
    "One {} costs 12 coins and one {} costs 7. What do three of each cost?",
)


def questions(session: Session, job: Job, *, with_system: bool) -> Iterator[ChatRequest]:
    """Single turns, system messages and conversations. A thinking model answers every other one at once."""
    rng = random.Random(f"{job.sampler.seed} chats")
    limit = min(job.sizes.of(settings.CHAT_TOKENS), session.settings.context // 2)
    for index in range(job.sizes.of(settings.CHATS) if session.chat else 0):
        first, second = rng.sample(_THINGS, 2)
        messages = [{"role": "user", "content": _TASKS[index % len(_TASKS)].format(first, second)}]
        if index % 3 == 1 and with_system:
            messages.insert(0, {"role": "system", "content": f"You keep a shop, and you sell a {second}. Be exact."})
        elif index % 3 == 2:
            answer = f"I have noted the {second}. What would you like to know?"
            messages[:0] = {"role": "user", "content": f"I own a {second}."}, {"role": "assistant", "content": answer}
        body: dict[str, Any] = {"messages": messages, "max_tokens": limit}
        if index % 2 and session.thinking.off:
            body["chat_template_kwargs"] = dict(session.thinking.off)
        yield ChatRequest(topic=f"chat-{index}", body=body)


def ask(session: Session, asked: Sequence[ChatRequest], concurrency: int) -> tuple[ChatExchange, ...]:
    return _ask(session, asked, concurrency, {})


def ask_the_baseline(session: Session, asked: Sequence[ChatRequest], concurrency: int) -> tuple[ChatExchange, ...]:
    """With logprobs, which show where a reply may part from it. A chat that fails with them is sent without."""
    chats = {chat.asked.topic: chat for chat in _ask(session, asked, concurrency, _LOGPROBS)}
    failed = [chat.asked for chat in chats.values() if chat.reply.error]
    return tuple((chats | {chat.asked.topic: chat for chat in ask(session, failed, concurrency)}).values())


def _ask(
    session: Session, asked: Sequence[ChatRequest], concurrency: int, more: dict[str, Any]
) -> tuple[ChatExchange, ...]:
    if not asked:
        return ()
    common = _model_of(session) | _GREEDY | session.client.openai_options(_ROUTE, False) | more
    requests = [HttpRequest(_ROUTE, common | each.body, False, max_tokens=each.body["max_tokens"]) for each in asked]
    exchanges = session.exchange(requests, concurrency)
    return tuple(
        ChatExchange(asked=question, command=curl(request), reply=reply, tokens=tokens)
        for question, request, exchange in zip(asked, requests, exchanges, strict=True)
        for reply, tokens in [_read(session, exchange)]
    )


def _model_of(session: Session) -> dict[str, str]:
    try:
        return {"model": session.client.control.json("/v1/models")["data"][0]["id"]}
    except (ControlError, LookupError):
        return {}  # the chats themselves show whether that matters


def _read(session: Session, exchange: Exchange) -> tuple[ChatReply, tuple[ChatToken, ...]]:
    try:
        ((_, message),) = events.messages(exchange, streamed=False)
    except events.BadReply as error:
        return ChatReply(error=str(error), refused=error.status in _REFUSALS), ()
    if format_error := session.client.openai_format_error([message]):
        return ChatReply(error=f"the reply is not in the OpenAI format ({format_error})"), ()
    return joined([message], None), _tokens_of(message)


def _tokens_of(message: dict[str, Any]) -> tuple[ChatToken, ...]:
    match message:
        case {"choices": [{"logprobs": {"content": list(entries)}}]}:
            return tuple(ChatToken(text=_text_of(entry), rivals=tuple(_rivals(entry))) for entry in entries)
    return ()


def _rivals(entry: dict[str, Any]) -> Iterator[tuple[str, float]]:
    listed = sorted((each for each in entry.get("top_logprobs") or () if each["logprob"] is not None), key=_rank)
    chosen = next((each for each in listed if each["token"] == entry["token"]), None)
    for each in listed:
        if each is not chosen and (regret := listed[0]["logprob"] - each["logprob"]) <= NEVER_NOISE:
            yield _text_of(each), round(regret, 4)


def _rank(entry: dict[str, Any]) -> float:
    return -float(entry["logprob"])


def _text_of(entry: dict[str, Any]) -> str:
    return str(entry["token"]).encode(errors="replace").decode()
