"""An engine: llama-server with n-gram drafts, from scratch. It does enough for `acceptance` and `identity`.

[engines.mini_llama]
command = ["llama-server"]

[models.small]
path = "model.gguf"
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from specconform import (
    BadReply,
    Completion,
    CompletionRequest,
    Engine,
    EngineClient,
    HttpRequest,
    ServerSettings,
    SpecDecodeCounts,
)


class MiniLlamaClient(EngineClient):
    """Translates between token ids and the server's own routes."""

    keep_alive = False  # the server can cut a request that follows a stream
    teacher_forcing = False  # it cannot score a prompt, so it is made to write one token at a time

    def settings(self, log: str) -> ServerSettings:
        props = self.control.json("/props")
        context = props["default_generation_settings"]["n_ctx"]
        return ServerSettings(version=props["build_info"], context=context, max_sequences=props["total_slots"])

    def encode_text(self, text: str) -> list[int]:
        return list(self.control.json("/tokenize", {"content": text, "add_special": True})["tokens"])

    def encode_chat(self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]]) -> list[int]:
        return self.encode_text(self.control.json("/apply-template", {"messages": messages, "tools": tools})["prompt"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.control.json("/detokenize", {"tokens": tokens})["content"])

    def request(self, request: CompletionRequest) -> HttpRequest:
        body = {
            "prompt": request.prompt,
            "n_predict": request.max_tokens,
            "stream": request.stream,
            "ignore_eos": request.ignore_eos,
            "cache_prompt": not request.recompute,
            "n_probs": 20 if request.logprobs else 0,
            "logit_bias": [] if request.force is None else [[request.force, 1000]],
            "return_tokens": True,
            "temperature": 0,  # a whole adapter would also pass on `request.sampling` and `request.stop`
        }
        return HttpRequest("/completion", body, request.stream)

    def completion(self, request: CompletionRequest, events: list[tuple[float, dict[str, Any]]]) -> Completion:
        """`events` has each message of the reply, with the time at which it came."""
        messages = [message for _, message in events]
        last = messages[-1]
        if not last.get("stop"):
            raise BadReply("the reply broke off")
        count, timings = last["tokens_predicted"], last["timings"]
        proposed, accepted = timings.get("draft_n", 0), timings.get("draft_n_accepted", 0)
        steps = max(count - 1 - accepted, 0)  # after the first token, each step gives one more than it accepts
        scored = [entry for message in messages for entry in message.get("completion_probabilities", ())]
        return Completion(
            tokens=tuple(token for message in messages for token in message["tokens"]),
            count=count,
            finish="length" if last["stop_type"] == "limit" else "stop",
            text="".join(message["content"] for message in messages),
            arrivals=tuple((time, len(message["tokens"])) for time, message in events if message["tokens"]),
            drafts=SpecDecodeCounts(steps=steps, proposed=proposed, accepted=accepted, steps_estimated=True),
            tops=tuple({top["id"]: top["logprob"] for top in entry["top_logprobs"]} for entry in scored),
        )


class MiniLlama(Engine):
    """Turns the matrix into a command line. The baseline's deployment has no `speculation`."""

    title = "mini llama"
    client = MiniLlamaClient
    methods: ClassVar = {"ngram": "ngram-simple"}

    def flags(self, host: str, port: str) -> list[str]:
        deployment, slots = self.deployment, self.deployment.busiest
        flags: list[object] = ["--model", deployment.model.source, "--host", host, "--port", port, "--jinja"]
        flags += ["--parallel", slots, "--ctx-size", slots * (deployment.context or 2048)]
        if draft := deployment.speculation:
            flags += ["--spec-type", self.methods[draft.method]]
            flags += ["--spec-ngram-simple-size-n", min(3, draft.k), "--spec-ngram-simple-size-m", draft.k]
        return [*map(str, flags), *deployment.args]
