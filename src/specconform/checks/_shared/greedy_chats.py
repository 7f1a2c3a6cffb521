"""Sends greedy chats to /v1/chat/completions. The baseline also gives its logprobs, for `chat_parting`."""

from collections.abc import Iterator, Sequence
from typing import Any

from specconform._client import events
from specconform._client.control import ControlError
from specconform._client.curl import curl
from specconform._client.exchange import Exchange, HttpRequest
from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.scores import ChatExchange, ChatToken
from specconform._probing.chat import joined
from specconform._probing.session import Session
from specconform.checks._shared.noise import NEVER_NOISE

_ROUTE = "/v1/chat/completions"
_GREEDY = {"temperature": 0, "presence_penalty": 0, "frequency_penalty": 0}
_LOGPROBS = {"logprobs": True, "top_logprobs": 20}
_REFUSALS = (400, 404, 405, 422, 501)


def ask(session: Session, asked: Sequence[ChatRequest], concurrency: int) -> tuple[ChatExchange, ...]:
    return _ask(session, asked, concurrency, {})


def ask_the_baseline(session: Session, asked: Sequence[ChatRequest], concurrency: int) -> tuple[ChatExchange, ...]:
    """With logprobs, which show where a reply may part from it. A chat that fails with them is sent without."""
    chats = {chat.asked.key: chat for chat in _ask(session, asked, concurrency, _LOGPROBS)}
    failed = [chat.asked for chat in chats.values() if chat.reply.error]
    return tuple((chats | {chat.asked.key: chat for chat in ask(session, failed, concurrency)}).values())


def _ask(
    session: Session, asked: Sequence[ChatRequest], concurrency: int, more: dict[str, Any]
) -> tuple[ChatExchange, ...]:
    if not asked:
        return ()
    common: dict[str, Any] = _model_of(session) | _GREEDY | session.client.openai_options(_ROUTE, False) | more
    bodies = (common | each.body | _adapter_of(session, each) for each in asked)
    requests = [HttpRequest(_ROUTE, body, False, max_tokens=body["max_tokens"]) for body in bodies]
    exchanges = session.exchange(requests, concurrency)
    return tuple(
        ChatExchange(asked=question, command=curl(request), reply=reply, tokens=tokens)
        for question, request, exchange in zip(asked, requests, exchanges, strict=True)
        for reply, tokens in [_read(session, exchange)]
    )


def _adapter_of(session: Session, question: ChatRequest) -> dict[str, Any]:
    return {} if question.adapter is None else session.client._lora_options(question.adapter)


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
