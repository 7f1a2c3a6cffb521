"""vLLM 0.23 to 0.35."""

import json
import re
import uuid
from collections.abc import Sequence
from typing import Any, ClassVar

from specconform._client.control import parse_metrics
from specconform._client.events import Event
from specconform._client.load import Request
from specconform._engines import wire
from specconform._engines.formats import vllm as formats
from specconform._engines.recipe import Recipe, Refusal, Speculation
from specconform._engines.wire import Completion, Counters, Generation, Top, Wire
from specconform._evidence.run import Settings

_DRAFT_COUNTERS = wire.draft_counters("vllm")
_PREEMPTIONS = "vllm:num_preemptions_total"
_CACHE_HITS = "vllm:prefix_cache_hits_total"
_CACHE_INFO = "vllm:cache_config_info"
_SPECULATIVE = ("--speculative-config", "-sc")
_DOTTED = tuple(f"{flag}." for flag in _SPECULATIVE)
_FIRST_WITH_DSPARK = (0, 25)
_TOP_LOGPROBS = 20
# The scored token is always listed too, and each entry is sent for the whole prompt.
_TOP_PROMPT_LOGPROBS = 4


class VllmWire(Wire):
    shaping_arguments: ClassVar = {
        "adaptive": r'tokens_per_batch_size|disable_by_batch_size|enable_adaptive_verification"\s*:\s*true'
    }

    def cache_block(self, settings: Settings) -> int:
        size = settings.other.get("block_size", "")
        return int(size) if size.isdigit() else 1

    def settings(self, log: str) -> Settings:
        samples = parse_metrics(self.control.text("/metrics"), (_CACHE_INFO,)).get(_CACHE_INFO)
        cache = samples[0][0] if samples else {}
        other: dict[str, str] = {
            key: cache[key]
            for key in ("block_size", "cache_dtype", "enable_prefix_caching", "gpu_memory_utilization")
            if key in cache
        }
        # Speculation changes both of these by itself, and only the log says so.
        if scheduling := re.search(r"Asynchronous scheduling is (\w+)", log):
            other["async_scheduling"] = scheduling[1]
        if "Using V2 Model Runner" in log:
            other["model_runner"] = "V2"
        return Settings(
            version=self.control.json("/version").get("version", "unknown"),
            context=self.control.json("/v1/models")["data"][0]["max_model_len"],
            kv_tokens=_kv_tokens(cache, log),
            other=other,
        )

    def encode_text(self, text: str) -> list[int]:
        return list(self.control.json("/tokenize", {"prompt": text})["tokens"])

    def encode_chat(self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]]) -> list[int]:
        chat = {"messages": list(messages)} | ({"tools": list(tools)} if tools else {})
        return list(self.control.json("/tokenize", chat)["tokens"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.control.json("/detokenize", {"tokens": list(tokens)})["prompt"])

    def request(self, generation: Generation) -> Request:
        body: dict[str, Any] = {
            "prompt": generation.prompt,
            "max_tokens": generation.max_tokens,
            "stream": generation.stream,
            "ignore_eos": generation.ignore_eos,
            "return_token_ids": True,
            "temperature": 0,
            "repetition_penalty": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
        }
        if generation.stream:
            body["stream_options"] = {"include_usage": True}
        if sampling := generation.sampling:
            body |= wire.common_settings(sampling) | {"top_k": sampling.top_k, "seed": sampling.seed}
            if sampling.bias:
                body["logit_bias"] = {str(token): bias for token, bias in sampling.bias}
        if generation.recompute:
            body["cache_salt"] = uuid.uuid4().hex
        if generation.stop:
            body["stop"] = generation.stop
        if generation.logprobs:
            body |= {"logprobs": _TOP_LOGPROBS, "return_tokens_as_token_ids": True}
        if generation.score_last:
            body["prompt_logprobs"] = _TOP_PROMPT_LOGPROBS
        return Request("/v1/completions", body, generation.stream)

    def completion(self, generation: Generation, events: list[Event]) -> Completion:
        choices = [(stamp, message["choices"][0]) for stamp, message in events if message["choices"]]
        last = choices[-1][1] if choices else {}
        finish = wire.finish_of(last.get("finish_reason"), {"stop": "stop", "length": "length"})
        tops: list[Top] = []
        own: list[float | None] = []
        if generation.score_last:
            for listed in last["prompt_logprobs"][-generation.score_last :]:
                tops.append({int(token): wire.logprob(entry["logprob"]) for token, entry in listed.items()})
            own += map(dict.get, tops, generation.prompt[-generation.score_last :])
        elif generation.logprobs:
            for part in (choice["logprobs"] for _, choice in choices if choice["logprobs"]):
                own += map(wire.logprob, part["token_logprobs"])
                tops += map(_by_id, part["top_logprobs"])
        return Completion(
            tokens=tuple(token for _, choice in choices for token in choice["token_ids"] or ()),
            count=events[-1][1]["usage"]["completion_tokens"],
            finish=finish,
            text="".join(choice["text"] for _, choice in choices),
            arrivals=wire.arrivals((stamp, len(choice["token_ids"] or ())) for stamp, choice in choices),
            tops=tuple(tops),
            logprobs=tuple(own),
        )

    def violation(self, generation: Generation, messages: Sequence[dict[str, Any]]) -> str | None:
        if found := formats.Message.violation(messages) or formats.LastMessage.violation(messages[-1:]):
            return found
        choices = [message["choices"][0] for message in messages if message["choices"]]
        if count := generation.score_last:
            scores = ({"prompt_logprobs": choice["prompt_logprobs"][-count:]} for choice in choices[-1:])
            return formats.ChoiceWithScores.violation(choices[-1:]) or formats.Scores.violation(scores)
        return formats.ChoiceWithLogprobs.violation(choices) if generation.logprobs else None

    def counters(self) -> Counters:
        metrics = parse_metrics(self.control.text("/metrics"), (*_DRAFT_COUNTERS, _PREEMPTIONS, _CACHE_HITS))
        drafts = wire.drafts_in(metrics, _DRAFT_COUNTERS)
        return Counters(drafts, wire.summed(metrics, _PREEMPTIONS), wire.summed(metrics, _CACHE_HITS))


def _by_id(listed: dict[str, float | None] | None) -> Top:
    return {int(name.removeprefix("token_id:")): wire.logprob(value) for name, value in (listed or {}).items()}


def _kv_tokens(cache: dict[str, str], log: str) -> int | None:
    if cache.get("kv_cache_size_tokens", "").isdigit():
        return int(cache["kv_cache_size_tokens"])
    if logged := re.search(r"KV cache size: ([\d,]+) tokens", log):
        return int(logged[1].replace(",", ""))
    blocks, block_size = cache.get("num_gpu_blocks", ""), cache.get("block_size", "")
    return int(blocks) * int(block_size) if blocks.isdigit() and block_size.isdigit() else None


class VllmRecipe(Recipe):
    title = "vLLM"
    wire = VllmWire
    methods: ClassVar = {
        "eagle": "eagle",
        "eagle3": "eagle3",
        "mtp": "mtp",
        "dflash": "dflash",
        "dspark": "dspark",
        "draft": "draft_model",
        "ngram": "ngram",
        "suffix": "suffix",
    }
    speculation_flags = (*_SPECULATIVE, "--spec-method", "--spec-model")
    api_key_variable = "VLLM_API_KEY"
    compile_caches = ("VLLM_CACHE_ROOT", "VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR")
    tested_versions = ((0, 23), (0, 35))

    def check(self) -> None:
        super().check()
        if self.given("--disable-log-stats"):
            raise Refusal("leave out --disable-log-stats: it turns off the counters of drafted tokens", "", "args")
        if any(argument.replace("_", "-").startswith(_DOTTED) for argument in self.deployment.args):
            raise Refusal("give --speculative-config as one JSON object, in a draft's args", "", "args")
        if not (speculation := self.deployment.speculation):
            return
        version = self.image_version()
        if speculation.method == "dspark" and version and self.tested_versions[0] <= version < _FIRST_WITH_DSPARK:
            raise Refusal(f"vLLM {'.'.join(map(str, version))} has no method dspark", "drafts", "method")
        self._speculative_config(speculation)

    def size_flags(self) -> tuple[str, ...]:
        return ("--spec-tokens",)

    def gpu_count(self) -> int:
        tensor = self.number_given("--tensor-parallel-size", "-tp") or self.deployment.tensor_parallel
        pipeline = self.number_given("--pipeline-parallel-size", "-pp") or 1
        return tensor * pipeline * (self.number_given("--data-parallel-size", "-dp") or 1)

    def context(self) -> int | None:
        return self.number_given("--max-model-len") if self.given("--max-model-len") else self.deployment.context

    def flags(self, host: str, port: str) -> list[str]:
        deployment = self.deployment
        options = self.options(
            [
                ("--host", host),
                ("--port", port),
                ("--revision", deployment.model.revision),
                ("--max-model-len", deployment.context),
                ("--max-num-seqs", deployment.max_sequences),
                ("--tensor-parallel-size -tp", deployment.tensor_parallel if deployment.tensor_parallel > 1 else None),
                ("--gpu-memory-utilization", deployment.memory_share),
            ]
        )
        if deployment.speculation:
            options += [_SPECULATIVE[0], json.dumps(self._speculative_config(deployment.speculation))]
        return [str(deployment.model.source), *options, *self.args_without(*_SPECULATIVE)]

    def _speculative_config(self, speculation: Speculation) -> dict[str, Any]:
        """Ours, with the keys of a --speculative-config in the draft's `args` added."""
        config: dict[str, Any] = {"method": self.methods[speculation.method], "num_speculative_tokens": speculation.k}
        if drafter := speculation.drafter:
            config |= {"model": str(drafter.source)} | ({"revision": drafter.revision} if drafter.revision else {})
        elif speculation.method == "mtp" and self.deployment.model.revision:
            config["revision"] = self.deployment.model.revision  # or the head would come from the main branch
        try:
            extra = dict(json.loads(self.value_given(*_SPECULATIVE) or "{}"))
        except (ValueError, TypeError) as error:
            raise Refusal(f"{_SPECULATIVE[0]} is not followed by a JSON object: {error}", "drafts", "args") from error
        if extra.get("num_speculative_tokens", speculation.k) != speculation.k:
            raise Refusal("num_speculative_tokens differs from k; leave it out", "drafts", "args")
        return config | extra
