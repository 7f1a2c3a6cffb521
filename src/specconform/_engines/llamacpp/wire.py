"""llama-server's native routes."""

import json
import math
from collections import deque
from collections.abc import Sequence
from typing import Any, ClassVar

from specconform._client.control import Control, ControlError, parse_metrics
from specconform._client.events import Event
from specconform._client.load import Request
from specconform._engines import wire
from specconform._engines.formats import llamacpp as formats
from specconform._engines.wire import Completion, Counters, Generation, Top, Wire
from specconform._evidence.run import Settings
from specconform._evidence.traffic import Drafts

_DRAFT_COUNTERS = wire.draft_counters("llamacpp")
_TOP_LOGPROBS = 20
_PENALIZED_TOKENS = 256


class LlamaCppWire(Wire):
    # Build 9222 can cut the request that follows a stream on the same connection.
    keep_alive = False
    teacher_forcing = False
    penalizes_prompt = True
    shaping_arguments: ClassVar = {"adaptive": r"draft-p-min[ =](?!0(\.0*)?(\s|$))"}

    def __init__(self, control: Control, k: int) -> None:
        super().__init__(control, k)
        self._has_counters = True

    def settings(self, log: str) -> Settings:
        props = self.control.json("/props")
        return Settings(
            version=str(props.get("build_info", "unknown")),
            context=props["default_generation_settings"]["n_ctx"],
            max_sequences=props["total_slots"],
        )

    def encode_text(self, text: str) -> list[int]:
        return list(self.control.json("/tokenize", {"content": text, "add_special": True})["tokens"])

    def encode_chat(self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]]) -> list[int]:
        chat = {"messages": list(messages)} | ({"tools": list(tools)} if tools else {})
        return self.encode_text(self.control.json("/apply-template", chat)["prompt"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.control.json("/detokenize", {"tokens": list(tokens)})["content"])

    def request(self, generation: Generation) -> Request:
        body = {
            "prompt": generation.prompt,
            "n_predict": generation.max_tokens,
            "stream": generation.stream,
            "ignore_eos": generation.ignore_eos,
            "return_tokens": True,
            "temperature": 0,
            "repeat_penalty": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "dry_multiplier": 0,
            "n_probs": _TOP_LOGPROBS if generation.logprobs else 0,
        }
        # Otherwise left to the server: build 6441 drafts nothing with the cache off.
        if generation.recompute:
            body["cache_prompt"] = False
        if sampling := generation.sampling:
            body |= wire.common_settings(sampling) | {"top_k": sampling.top_k, "seed": sampling.seed}
            body |= {"logit_bias": sampling.bias, "repeat_last_n": _PENALIZED_TOKENS}
        if generation.stop:
            body["stop"] = generation.stop
        if generation.force is not None:
            body["logit_bias"] = [[generation.force, 1000]]
        return Request("/completion", body, generation.stream)

    def completion(self, generation: Generation, events: list[Event]) -> Completion:
        last = events[-1][1]
        finish = wire.finish_of(last.get("stop_type"), {"eos": "stop", "word": "stop", "limit": "length"})
        tokens = tuple(token for _, message in events for token in message["tokens"])
        entries = [entry for _, message in events for entry in _aligned(message)] if generation.logprobs else []
        computed = last["timings"].get("prompt_n")
        return Completion(
            tokens=tokens,
            count=last["tokens_predicted"],
            finish=finish,
            text="".join(message["content"] for _, message in events),
            arrivals=wire.arrivals((stamp, len(message["tokens"])) for stamp, message in events),
            drafts=self._drafts(last["timings"], last["tokens_predicted"]),
            tops=tuple(map(_top, entries)),
            logprobs=tuple(wire.logprob(entry["logprob"]) if "logprob" in entry else None for entry in entries),
            cached=None if computed is None else max(0, len(generation.prompt) - computed),
        )

    def violation(self, generation: Generation, messages: Sequence[dict[str, Any]]) -> str | None:
        return formats.Message.violation(messages) or formats.LastMessage.violation(messages[-1:])

    def openai_violation(self, messages: Sequence[dict[str, Any]]) -> str | None:
        return super().openai_violation(messages) or formats.OpenAiCounts.violation(messages)

    def openai_options(self, path: str, streamed: bool) -> dict[str, Any]:
        return {"repeat_penalty": 1, "dry_multiplier": 0}

    def openai_drafts(self, messages: Sequence[dict[str, Any]]) -> Drafts | None:
        timings = next((message["timings"] for message in reversed(messages) if message.get("timings")), None)
        return self._drafts(timings, timings.get("predicted_n", 0)) if timings else None

    def _drafts(self, timings: dict[str, Any], count: int) -> Drafts:
        proposed, accepted = timings.get("draft_n", 0), timings.get("draft_n_accepted", 0)
        # A reply has no step count. The prompt yields one token and every step one more than it accepts, so this
        # also counts steps that drafted nothing, and can only understate the accept length.
        steps = max(count - 1 - accepted, math.ceil(proposed / max(self.k, 1)))
        return Drafts(steps=steps, proposed=proposed, accepted=accepted, steps_estimated=True)

    def counters(self) -> Counters:
        if not self._has_counters:
            return Counters()
        try:
            page = self.control.text("/metrics")
        except ControlError as error:
            if error.status not in (404, 501):
                raise
            page = ""  # an attached server without --metrics
        if page.startswith('"'):  # build 7126 sends the page as a JSON string
            page = json.loads(page)
        drafts = wire.drafts_in(parse_metrics(page, _DRAFT_COUNTERS), _DRAFT_COUNTERS)
        self._has_counters = drafts is not None
        return Counters(drafts=drafts)


def _aligned(message: dict[str, Any]) -> list[dict[str, Any]]:
    """One entry a token. The server sends none for a token that ends inside a UTF-8 character."""
    waiting = deque(message.get("completion_probabilities", ()))
    return [waiting.popleft() if waiting and waiting[0]["id"] == token else {} for token in message["tokens"]]


def _top(entry: dict[str, Any]) -> Top:
    return {option["id"]: wire.logprob(option["logprob"]) for option in entry.get("top_logprobs", ())}
