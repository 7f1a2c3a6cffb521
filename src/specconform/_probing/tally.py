"""Notes what the requests of one probe exercise."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from specconform._client.exchange import HttpRequest
from specconform._evidence.run import Exercised
from specconform._probing.thinking import Thinking
from specconform.engines.client import CompletionRequest, EngineClient

_TAIL = 4  # tokens at a prompt's end, in which a template opens the reply


@dataclass
class Tally:
    _so_far: Exercised = field(default_factory=Exercised)
    _tails: set[tuple[int, ...]] = field(default_factory=set)
    _default_chats: bool = False  # a chat left thinking to the template

    def note_completions(self, requests: Sequence[CompletionRequest], preemptions: int | None) -> None:
        self._tails.update(request.prompt[-_TAIL:] for request in requests)
        self._so_far += Exercised(
            longest_prompt=max((len(request.prompt) for request in requests), default=0),
            preemptions=preemptions,
            sampling=any(request.sampling and request.sampling.temperature for request in requests),
        )

    def note_requests(self, requests: Sequence[HttpRequest], concurrency: int) -> None:
        bodies = [request.body for request in requests]
        self._default_chats |= any("messages" in body and "chat_template_kwargs" not in body for body in bodies)
        self._so_far += Exercised(
            routes=tuple({request.path for request in requests}),
            highest_concurrency=min(concurrency, len(requests)),
            sampling=any(body.get("temperature") for body in bodies),
        )

    @property
    def so_far(self) -> Exercised:
        return self._so_far

    def with_thinking(self, client: EngineClient, thinking: Callable[[], Thinking]) -> Exercised:
        """Asks the server, which must be alive."""
        with contextlib.suppress(Exception):  # a tokenizer that answers oddly has failed the probe already
            if thinking().thinks:
                tail = tuple(client.encode_chat([{"role": "user", "content": "Hello"}], ())[-_TAIL:])
                return self._so_far + Exercised(thinking=self._default_chats or tail in self._tails)
        return self._so_far
