"""llama-server's native routes."""

import json
import math
import re
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any, ClassVar

from specconform._client.control import ControlError, parse_metrics
from specconform._client.events import Event
from specconform._client.exchange import HttpRequest
from specconform._evidence.batches import ThinkingBudget
from specconform._evidence.run import ServerSettings
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.engines import client
from specconform.engines.client import Completion, CompletionRequest, Counters, EngineClient, Top
from specconform.engines.formats import llamacpp as formats
from specconform.engines.llamacpp.dialect import CONFIG_FILE_LINE

_DRAFT_COUNTERS = client.draft_counters("llamacpp")
_TOP_LOGPROBS = 20
_PENALIZED_TOKENS = 256
# Settings that no flag need show. The prompt cache is in host memory, and fills as requests come.
_LOGGED = {"config_file": CONFIG_FILE_LINE, "prompt_cache": re.compile(r"prompt cache is enabled, size limit: (.*\S)")}
# Some builds parse even a plain completion as a chat message, and fail the request if it is not valid UTF-8, as when
# it goes on from the middle of a character (llama.cpp#27543). A parser that reads nothing leaves the text alone.
_NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})


class LlamaCppClient(EngineClient):
    # Build 9222 can cut the request that follows a stream on the same connection.
    keep_alive = False
    teacher_forcing = False
    penalizes_prompt = True
    shaping_arguments: ClassVar = {"adaptive": r"draft-p-min[ =](?!0(\.0*)?(\s|$))"}
    _caches_across_adapters = True  # llama.cpp#26207
    _logprobs_cost = 0.6  # it sorts the whole vocabulary on the host

    _has_counters = True  # until /metrics shows that this build has none

    def settings(self, log: str) -> ServerSettings:
        props = self.control.json("/props")
        return ServerSettings(
            version=str(props.get("build_info", "unknown")),
            context=props["default_generation_settings"]["n_ctx"],
            max_sequences=props["total_slots"],
            other={key: ", ".join(found) for key, line in _LOGGED.items() if (found := line.findall(log))},
        )

    def encode_text(self, text: str) -> list[int]:
        return list(self.control.json("/tokenize", {"content": text, "add_special": True})["tokens"])

    def encode_chat(self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]]) -> list[int]:
        return self.encode_chat_with(messages, tools, {})

    def encode_chat_with(
        self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]], template_kwargs: Mapping[str, Any]
    ) -> list[int]:
        chat = client.chat_body(messages, tools, template_kwargs)
        return self.encode_text(self.control.json("/apply-template", chat)["prompt"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.control.json("/detokenize", {"tokens": list(tokens)})["content"])

    def request(self, request: CompletionRequest) -> HttpRequest:
        body = {
            "prompt": request.prompt,
            "n_predict": request.max_tokens,
            "stream": request.stream,
            "ignore_eos": request.ignore_eos,
            "return_tokens": True,
            "temperature": 0,
            "repeat_penalty": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "dry_multiplier": 0,
            "n_probs": _TOP_LOGPROBS if request.logprobs else 0,
            "chat_parser": _NO_PARSER,
        }
        # Otherwise left to the server: build 6441 drafts nothing with the cache off.
        if request.recompute:
            body["cache_prompt"] = False
        if sampling := request.sampling:
            body |= client.common_settings(sampling) | {"top_k": sampling.top_k, "seed": sampling.seed}
            body |= {"logit_bias": sampling.bias, "repeat_last_n": _PENALIZED_TOKENS}
            body |= {"repeat_penalty": sampling.repetition_penalty}
            if sampling.choices > 1:
                body["n"] = sampling.choices
            if budget := sampling.thinking_budget:
                body |= _thinking_keys(budget)
            penalties = "repeat_penalty", "repeat_last_n", "dry_multiplier"
            body = client.without_unset(body, sampling, repetition_penalty=penalties, bias=("logit_bias",))
        if request.stop:
            body["stop"] = request.stop
        if request.force is not None:
            body["logit_bias"] = [[request.force, 1000]]
        return HttpRequest("/completion", body, request.stream)

    def completion(self, request: CompletionRequest, events: list[Event]) -> Completion:
        last = events[-1][1]
        finish = client.finish_of(last.get("stop_type"), {"eos": "stop", "word": "stop", "limit": "length"})
        tokens = tuple(token for _, message in events for token in message["tokens"])
        entries = [entry for _, message in events for entry in _aligned(message)] if request.logprobs else []
        computed = last["timings"].get("prompt_n")
        return Completion(
            tokens=tokens,
            count=last["tokens_predicted"],
            finish=finish,
            text="".join(message["content"] for _, message in events),
            arrivals=client.arrivals((stamp, len(message["tokens"])) for stamp, message in events),
            drafts=self._drafts(last["timings"], last["tokens_predicted"]),
            tops=tuple(map(_top, entries)),
            logprobs=tuple(client.logprob(entry["logprob"]) if "logprob" in entry else None for entry in entries),
            cached=None if computed is None else max(0, len(request.prompt) - computed),
        )

    def format_error(self, request: CompletionRequest, messages: Sequence[dict[str, Any]]) -> str | None:
        return formats.Message.format_error(messages) or formats.LastMessage.format_error(messages[-1:])

    def openai_format_error(self, messages: Sequence[dict[str, Any]]) -> str | None:
        return super().openai_format_error(messages) or formats.OpenAiCounts.format_error(messages)

    def openai_options(self, path: str, streamed: bool) -> dict[str, Any]:
        return {"repeat_penalty": 1, "dry_multiplier": 0}

    @cached_property
    def _lora_ids(self) -> dict[str, int]:
        try:
            adapters = self.control.json("/lora-adapters")
        except ControlError as error:
            if error.status != 404:
                raise
            return {}  # a gateway in front of it passes on the usual routes only
        return {f"{each['id']}:{PurePath(each['path']).name}": each["id"] for each in adapters}

    def _lora_adapters(self) -> list[str]:
        return list(self._lora_ids)

    def _lora_options(self, name: str) -> dict[str, Any]:
        # Unless a request says otherwise, all of them apply.
        scales = [{"id": number, "scale": float(each == name)} for each, number in self._lora_ids.items()]
        return {"lora": scales, "cache_prompt": False} if scales else {}

    def openai_drafts(self, messages: Sequence[dict[str, Any]]) -> SpecDecodeCounts | None:
        timings = next((message["timings"] for message in reversed(messages) if message.get("timings")), None)
        return self._drafts(timings, timings.get("predicted_n", 0)) if timings else None

    def _drafts(self, timings: dict[str, Any], count: int) -> SpecDecodeCounts:
        proposed, accepted = timings.get("draft_n", 0), timings.get("draft_n_accepted", 0)
        # A reply has no step count. The prompt yields one token and every step one more than it accepts, so this
        # also counts steps that drafted nothing, and can only understate the accept length.
        steps = max(count - 1 - accepted, math.ceil(proposed / max(self.k, 1)))
        return SpecDecodeCounts(steps=steps, proposed=proposed, accepted=accepted, steps_estimated=True)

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
        drafts = client.drafts_in(parse_metrics(page, _DRAFT_COUNTERS), _DRAFT_COUNTERS)
        self._has_counters = drafts is not None
        return Counters(drafts=drafts)


def _thinking_keys(budget: ThinkingBudget) -> dict[str, Any]:
    """What the chat route makes of a budget. Of the prompt, the sampler sees only `generation_prompt`."""
    return {
        "reasoning_budget_tokens": budget.tokens,
        "reasoning_budget_start_tag": budget.start,
        "reasoning_budget_end_tag": budget.end,
        "reasoning_budget_end_tags": [budget.end],  # its name in newer builds
        "generation_prompt": budget.start,
    }


def _aligned(message: dict[str, Any]) -> list[dict[str, Any]]:
    """One entry a token. The server sends none for a token that ends inside a UTF-8 character."""
    waiting = deque(message.get("completion_probabilities", ()))
    return [waiting.popleft() if waiting and waiting[0]["id"] == token else {} for token in message["tokens"]]


def _top(entry: dict[str, Any]) -> Top:
    return {option["id"]: client.logprob(option["logprob"]) for option in entry.get("top_logprobs", ())}
