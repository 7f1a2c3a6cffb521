"""vLLM 0.23 to 0.35."""

import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from specconform._base.errors import SetupError
from specconform._base.folders import Progress
from specconform._client.control import parse_metrics
from specconform._client.events import Event
from specconform._client.exchange import HttpRequest
from specconform._evidence.run import ServerSettings
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.engines import client
from specconform.engines.client import Completion, CompletionRequest, Counters, EngineClient, Top
from specconform.engines.engine import Engine, Refusal, Speculation, Weights
from specconform.engines.formats import vllm as formats
from specconform.engines.internals import Layout, StateChange, posts

_DRAFT_COUNTERS = client.draft_counters("vllm")
_PREEMPTIONS = "vllm:num_preemptions_total"
_CACHE_HITS = "vllm:prefix_cache_hits_total"
_CACHE_INFO = "vllm:cache_config_info"
_SETTINGS_SHOWN = ("block_size", "cache_dtype", "enable_prefix_caching", "gpu_memory_utilization")
_SPECULATIVE = ("--speculative-config", "-sc")
_API_SERVER = "vllm.entrypoints.openai.api_server"
_PREFILL_CHUNK_LINES = (
    r"max_num_scheduled_tokens is set to (\d+)",
    r"prefill is enabled with max_num_batched_tokens=(\d+)",
)
_DEV_MODE = "VLLM_SERVER_DEV_MODE"
# Level 2 discards the weights. This is the documented way back.
_DEEP_SLEEP: tuple[tuple[str, dict[str, Any]], ...] = (
    ("/sleep?level=2", {}),
    ("/wake_up?tags=weights", {}),
    ("/collective_rpc", {"method": "reload_weights"}),
    ("/wake_up?tags=kv_cache", {}),
    ("/reset_prefix_cache", {}),
)
_FIRST_WITH_DSPARK = (0, 25)
_COUNTS_BY_REQUEST = "--per-request-spec-decode-metrics"  # vLLM refuses it without speculation
_TOP_LOGPROBS = 20
# The scored token is always listed too, and each entry is sent for the whole prompt.
_TOP_PROMPT_LOGPROBS = 4


class VllmClient(EngineClient):
    shaping_arguments: ClassVar = {
        "adaptive": r'tokens_per_batch_size|disable_by_batch_size|enable_adaptive_verification"\s*:\s*true'
    }

    def cache_block(self, settings: ServerSettings) -> int:
        size = settings.other.get("block_size", "")
        return int(size) if size.isdigit() else 1

    def settings(self, log: str) -> ServerSettings:
        samples = parse_metrics(self.control.text("/metrics"), (_CACHE_INFO,)).get(_CACHE_INFO)
        cache = samples[0][0] if samples else {}
        other = {key: cache[key] for key in _SETTINGS_SHOWN if key in cache}
        # Speculation can change both of these by itself. Only the log says so, and that of 0.35 no longer does.
        scheduling = re.search(r"Async(?:hronous)? scheduling (?:is|will be) (enabled|disabled)", log)
        other["async_scheduling"] = scheduling[1] if scheduling else "unknown"
        if "Using V2 Model Runner" in log:
            other["model_runner"] = "V2"
        elif "Asynchronous scheduling is" not in log:
            other["model_runner"] = "unknown"
        return ServerSettings(
            version=self.control.json("/version").get("version", "unknown"),
            context=self.control.json("/v1/models")["data"][0]["max_model_len"],
            kv_tokens=_kv_tokens(cache, log),
            other=other,
        )

    def encode_text(self, text: str) -> list[int]:
        return list(self.control.json("/tokenize", {"prompt": text})["tokens"])

    def encode_chat(self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]]) -> list[int]:
        return self.encode_chat_with(messages, tools, {})

    def encode_chat_with(
        self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]], template_kwargs: Mapping[str, Any]
    ) -> list[int]:
        chat = client.chat_body(messages, tools, template_kwargs)
        return list(self.control.json("/tokenize", chat)["tokens"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.control.json("/detokenize", {"tokens": list(tokens)})["prompt"])

    def request(self, request: CompletionRequest) -> HttpRequest:
        body: dict[str, Any] = {
            "prompt": request.prompt,
            "max_tokens": request.max_tokens,
            "stream": request.stream,
            "ignore_eos": request.ignore_eos,
            "return_token_ids": True,
            "temperature": 0,
            "repetition_penalty": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
        }
        if request.stream:
            body["stream_options"] = {"include_usage": True}
        if sampling := request.sampling:
            body |= client.common_settings(sampling) | {"top_k": sampling.top_k, "seed": sampling.seed}
            if sampling.bias:
                body["logit_bias"] = {str(token): bias for token, bias in sampling.bias}
            body |= {"repetition_penalty": sampling.repetition_penalty} | client.given(
                bad_words=sampling.banned_phrases,  # ignored on this route before 0.26
                min_tokens=sampling.min_tokens,
                stop_token_ids=sampling.stop_tokens,
                n=sampling.choices > 1 and sampling.choices,
            )
            if budget := sampling.thinking_budget:
                body["thinking_token_budget"] = budget.in_prompt + budget.tokens
            body = client.without_unset(body, sampling)
        if request.recompute:
            body["cache_salt"] = uuid.uuid4().hex
        if request.stop:
            body["stop"] = request.stop
        if request.logprobs:
            body |= {"logprobs": _TOP_LOGPROBS, "return_tokens_as_token_ids": True}
        if request.score_last:
            body["prompt_logprobs"] = _TOP_PROMPT_LOGPROBS
        return HttpRequest("/v1/completions", body, request.stream)

    def completion(self, request: CompletionRequest, events: list[Event]) -> Completion:
        choices = [(stamp, message["choices"][0]) for stamp, message in events if message["choices"]]
        last = choices[-1][1] if choices else {}
        finish = client.finish_of(last.get("finish_reason"), {"stop": "stop", "length": "length"})
        tops: list[Top] = []
        own: list[float | None] = []
        if request.score_last:
            for listed in last["prompt_logprobs"][-request.score_last :]:
                tops.append({int(token): client.logprob(entry["logprob"]) for token, entry in listed.items()})
            own += map(dict.get, tops, request.prompt[-request.score_last :])
        elif request.logprobs:
            for part in (choice["logprobs"] for _, choice in choices if choice["logprobs"]):
                own += map(client.logprob, part["token_logprobs"])
                tops += map(_by_id, part["top_logprobs"])
        return Completion(
            tokens=tuple(token for _, choice in choices for token in choice["token_ids"] or ()),
            count=events[-1][1]["usage"]["completion_tokens"],
            finish=finish,
            text="".join(choice["text"] for _, choice in choices),
            arrivals=client.arrivals((stamp, len(choice["token_ids"] or ())) for stamp, choice in choices),
            drafts=self.openai_drafts([events[-1][1]]),
            tops=tuple(tops),
            logprobs=tuple(own),
        )

    def choice_of(self, message: dict[str, Any]) -> int | None:
        return int(message["choices"][0].get("index", 0)) if message["choices"] else None

    def openai_drafts(self, messages: Sequence[dict[str, Any]]) -> SpecDecodeCounts | None:
        """Only with --per-request-spec-decode-metrics."""
        if not (counts := (messages[-1].get("metrics") or {}).get("speculative_decoding") if messages else None):
            return None
        histogram = counts["acceptance_histogram"]
        return SpecDecodeCounts(
            steps=counts["num_spec_steps"],
            proposed=counts["num_draft_tokens"],
            accepted=counts["num_accepted_draft_tokens"],
            per_position=tuple(sum(histogram[position:]) for position in range(1, len(histogram))),
        )

    def format_error(self, request: CompletionRequest, messages: Sequence[dict[str, Any]]) -> str | None:
        if found := formats.Message.format_error(messages) or formats.LastMessage.format_error(messages[-1:]):
            return found
        choices = [message["choices"][0] for message in messages if message["choices"]]
        if count := request.score_last:
            scores = ({"prompt_logprobs": choice["prompt_logprobs"][-count:]} for choice in choices[-1:])
            return formats.ChoiceWithScores.format_error(choices[-1:]) or formats.Scores.format_error(scores)
        return formats.ChoiceWithLogprobs.format_error(choices) if request.logprobs else None

    def counters(self) -> Counters:
        metrics = parse_metrics(self.control.text("/metrics"), (*_DRAFT_COUNTERS, _PREEMPTIONS, _CACHE_HITS))
        drafts = client.drafts_in(metrics, _DRAFT_COUNTERS)
        return Counters(drafts, client.summed(metrics, _PREEMPTIONS), client.summed(metrics, _CACHE_HITS))


def _by_id(listed: dict[str, float | None] | None) -> Top:
    return {int(name.removeprefix("token_id:")): client.logprob(value) for name, value in (listed or {}).items()}


def _kv_tokens(cache: dict[str, str], log: str) -> int | None:
    if cache.get("kv_cache_size_tokens", "").isdigit():
        return int(cache["kv_cache_size_tokens"])
    if logged := re.search(r"KV cache size: ([\d,]+) tokens", log):
        return int(logged[1].replace(",", ""))
    blocks, block_size = cache.get("num_gpu_blocks", ""), cache.get("block_size", "")
    return int(blocks) * int(block_size) if blocks.isdigit() and block_size.isdigit() else None


def _config_of(weights: Weights) -> dict[str, Any]:
    """Empty unless the checkpoint is on this machine already."""
    from huggingface_hub import try_to_load_from_cache

    try:
        if isinstance(weights.source, Path):
            return dict(json.loads((weights.source / "config.json").read_bytes()))
        cached = try_to_load_from_cache(weights.source, "config.json", revision=weights.revision)
        return dict(json.loads(Path(cached).read_bytes())) if isinstance(cached, str) else {}
    except (OSError, ValueError, TypeError):
        return {}


class VllmEngine(Engine):
    title = "vLLM"
    client = VllmClient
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
    speculation_flags = (*_SPECULATIVE, "--spec-method", "--spec-model", "--spec-tokens")
    api_key_variable = "VLLM_API_KEY"
    compile_caches = ("VLLM_CACHE_ROOT", "VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR")
    tested_versions = ((0, 23), (0, 35))
    _program = rf"serve|{re.escape(_API_SERVER)}"
    _uses_argparse = True
    _key_flags: ClassVar = {
        "revision": ("--revision",),
        "context": ("--max-model-len",),
        "max_sequences": ("--max-num-seqs",),
        "tensor_parallel": ("--tensor-parallel-size",),
        "memory_share": ("--gpu-memory-utilization",),
        "speculation": _SPECULATIVE,
    }
    _args_only = ("--model",)
    _shaping_flags = (_SPECULATIVE,)

    def check(self) -> None:
        speculation = self.deployment.speculation
        for flag in self._written:
            if "." in flag.written and self._matches(flag, _SPECULATIVE):
                cause = "" if speculation else f"the baseline would speculate too, because of {flag}; "
                raise self._refusal(flag, f"{cause}give --speculative-config as one JSON object, in a draft's args")
        super().check()
        self._check_observable()
        if not speculation:
            if problem := self._target_problem():
                raise Refusal(problem, "models", "path")
            return
        version = self.image_version()
        if speculation.method == "dspark" and version and self.tested_versions[0] <= version < _FIRST_WITH_DSPARK:
            raise Refusal(f"vLLM {'.'.join(map(str, version))} has no method dspark", "drafts", "method")
        self._speculative_config(speculation)

    def _check_observable(self) -> None:
        if flag := self._find("--disable-log-stats"):
            raise self._refusal(flag, f"leave out {flag}: it turns off the counters of drafted tokens")
        if flag := self._find("--headless", "--uds"):
            raise self._refusal(flag, f"leave out {flag}: the server would open no port")
        if (flag := self._find("--logprobs-mode")) and str(flag.value).endswith("logits"):
            raise self._refusal(flag, f"leave out {flag}: tokens are judged by their logprobs, and this returns logits")
        if (
            (flag := self._find("--max-logprobs"))
            and (most := flag.value or "").isdigit()
            and int(most) < _TOP_LOGPROBS
        ):
            raise self._refusal(flag, f"raise {flag} to {_TOP_LOGPROBS}, which is how many the checks ask for")

    def prepare(self, progress: Progress) -> None:
        super().prepare(progress)
        if problem := self._target_problem():
            raise SetupError(problem)

    def _target_problem(self) -> str | None:
        """Given a speculators checkpoint as its model, vLLM serves the verifier, with the checkpoint as its drafter."""
        model = self.deployment.model
        speculators = None if self.deployment.engine.url else _config_of(model).get("speculators_config")
        if not isinstance(speculators, dict):
            return None
        verifier = speculators.get("verifier")
        target = verifier.get("name_or_path") if isinstance(verifier, dict) else None
        return (
            f"the baseline would speculate too, because {model.source} is a speculators checkpoint; give its verifier"
            f"{f' ({target})' if target else ''} as the model's path, and the checkpoint as a draft's model"
        )

    def _replicas(self) -> int:
        return self.number_given("--data-parallel-size", "-dp") or 1

    def _max_sequences(self) -> int | None:
        return (each := super()._max_sequences()) and each * self._replicas()

    def _layout(self, settings: ServerSettings, log: str) -> Layout:
        # Some methods keep a part of each batch for their drafts.
        logged = (re.search(pattern, log) for pattern in _PREFILL_CHUNK_LINES)
        chunk = next((int(found[1]) for found in logged if found), self.number_given("--max-num-batched-tokens"))
        sizes = list(filter(None, [chunk, self.number_given("--long-prefill-token-threshold")]))
        return Layout(
            max_sequences=self._max_sequences(),
            kv_tokens=settings.kv_tokens,
            prefill_chunks=(min(sizes),) if sizes else (),
            prefix_cache=settings.other.get("enable_prefix_caching") != "False",
            replicas=self._replicas(),
        )

    def _state_changes(self, settings: ServerSettings) -> Iterator[StateChange]:
        inherited = os.environ if self.deployment.engine.launcher_name == "process" else {}
        has_routes = {**inherited, **self._variables()}.get(_DEV_MODE, "0") != "0"
        if has_routes:
            yield StateChange("reset", posts(("/reset_prefix_cache", {})))
        if (flag := self._find("--enable-sleep-mode")) and not flag.is_off:
            why = "" if has_routes else f"its routes need {_DEV_MODE}=1"
            why = "it does nothing on a CPU" if self.deployment.device == "cpu" else why
            yield StateChange("sleep", posts(("/sleep?level=1", {}), ("/wake_up", {})), why)
            yield StateChange("deep_sleep", posts(*_DEEP_SLEEP), why)

    def size_flags(self) -> tuple[str, ...]:
        return ("--spec-tokens",)

    def gpu_count(self) -> int:
        tensor = self.number_given("--tensor-parallel-size", "-tp") or self.deployment.tensor_parallel
        pipeline = self.number_given("--pipeline-parallel-size", "-pp") or 1
        prefill = self.number_given("--prefill-context-parallel-size", "-pcp") or 1
        return tensor * pipeline * prefill * self._replicas()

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
        # This older entry point ignores a positional model, and serves its default one.
        by_flag = _API_SERVER in (command := deployment.engine.command or []) and command[-1] != "--model"
        args = self.args_without(*_SPECULATIVE, *[_COUNTS_BY_REQUEST] * (not deployment.speculation))
        return [*["--model"] * by_flag, str(deployment.model.source), *options, *args]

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
