"""A session whose requests go to the stand-in. Its client keeps the engine's own abilities."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from specconform._base.progress import ProgressLog
from specconform._client.control import ControlClient, ControlError
from specconform._client.events import Event
from specconform._client.exchange import Endpoint, HttpRequest
from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.run import ServerSettings
from specconform._matrix.schema import Timeouts
from specconform._probing.chat import Chat
from specconform._probing.deadlines import Deadlines
from specconform._probing.health import Health
from specconform._probing.session import Session
from specconform._probing.stand_in.server import TOKENS_ROUTE, Server
from specconform._probing.watch import MemoryWatch
from specconform.engines.client import Completion, CompletionRequest, Counters, EngineClient, chat_body
from specconform.engines.engine import Engine
from specconform.launchers.launcher import Instance
from specconform.launchers.log import Log

_IMAGE = "data:image/png;base64"


class _Control(ControlClient):
    def __init__(self) -> None:
        pass

    def _request(self, path: str, *_: object, **__: object) -> str:
        if path != "/v1/models":
            raise ControlError(f"the stand-in has no {path}", 404)
        return '{"data": [{"id": "stand-in"}]}'


class _Client(EngineClient):
    server: Server

    def settings(self, log: str) -> ServerSettings:
        traits = self.server.traits
        limits = {"context": traits.context, "max_sequences": traits.max_sequences, "kv_tokens": traits.kv_tokens}
        return ServerSettings.model_validate(limits | {"version": "stand-in"})

    def cache_block(self, settings: ServerSettings) -> int:
        return self.server.traits.cache_block

    def encode_text(self, text: str) -> list[int]:
        return self.server.vocabulary.encode(text)

    def encode_chat(self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]]) -> list[int]:
        return self.encode_chat_with(messages, tools, {})

    def encode_chat_with(
        self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]], template_kwargs: Mapping[str, Any]
    ) -> list[int]:
        return self.server.prompt_of(chat_body(messages, tools, template_kwargs))

    def decode(self, tokens: Sequence[int]) -> str:
        return self.server.vocabulary.decode(tokens)

    def request(self, request: CompletionRequest) -> HttpRequest:
        self.server.asked.append(request)
        return HttpRequest(TOKENS_ROUTE, {"number": len(self.server.asked) - 1}, request.stream)

    def completion(self, request: CompletionRequest, events: list[Event]) -> Completion:
        return self.server.answered[events[-1][1]["number"]]

    def counters(self) -> Counters:
        return Counters()

    def _lora_adapters(self) -> list[str]:
        return []


class _Chat(Chat):
    def __init__(self, session: Session, server: Server) -> None:
        self._session, self._server = session, server

    def command(self, question: ChatRequest, *, stream: bool = False) -> str:
        return ""

    def ask_together(
        self, questions: Sequence[ChatRequest], *, stream: bool = False, concurrency: int | None = None
    ) -> list[ChatReply]:
        if any(_IMAGE in str(question.body.get("messages")) for question in questions):
            return [ChatReply(error="the stand-in serves only text", refused=True)] * len(questions)
        return self._server.chat([question.body for question in questions], concurrency or len(questions))


class _Instance(Instance):
    url = ""

    def exit_reason(self) -> None:
        return None

    def kill(self) -> None:
        pass


class _Log(Log):
    def __init__(self) -> None:
        self.path = Path()

    def tail(self) -> str:
        return ""


@contextlib.contextmanager
def session_with(server: Server, adapter: Engine, *, chat: bool) -> Iterator[Session]:
    real, instance = adapter._client(_Control()), _Instance()
    client = cast("_Client", object.__new__(type("StandIn", (_Client, type(real)), {})))
    vars(client).update(vars(real), server=server)
    with contextlib.closing(MemoryWatch(instance)) as watch:
        session = Session(
            health=Health(instance, client, _Log(), watch),
            endpoint=Endpoint("", None, keep_alive=True, request_seconds=1, stall_seconds=1),
            settings=client.settings(""),
            progress=ProgressLog(len),
            launched=0,
            chat=chat,
            deadlines=Deadlines(Timeouts()),
            send_load=server.send,
        )
        session.layout = server.traits.layout or adapter._layout(session.settings, "")
        session.stand_in_chat = _Chat(session, server)
        yield session
