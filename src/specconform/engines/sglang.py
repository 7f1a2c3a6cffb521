"""SGLang 0.5.17 to 1.0.1."""

import math
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from specconform._base.errors import SetupError
from specconform._client.control import ControlError, parse_metrics
from specconform._client.events import Event, error_inside
from specconform._client.exchange import HttpRequest
from specconform._evidence.run import ServerSettings
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.engines import client
from specconform.engines.client import Completion, CompletionRequest, Counters, EngineClient
from specconform.engines.engine import Engine, Speculation
from specconform.engines.formats import sglang as formats
from specconform.engines.internals import Layout, StateChange, posts

_RETRACTIONS = "sglang:num_retracted_requests_total"
_TOP_LOGPROBS = 20
_TRACK_INTERVAL = "mamba_track_interval"  # the tokens between the states that a hybrid keeps while it decodes
_SET_BY_A_DRAFT = ("algorithm", "draft-model-path", "num-steps", "num-draft-tokens", "dspark-block-size")
_TREE_WIDTHS = ("--speculative-eagle-topk", "--speculative-ngram-max-bfs-breadth")
# Only these are kept: some versions list their API keys on the same page.
_SETTINGS_SHOWN = (
    "attention_backend",
    "chunked_prefill_size",
    "disable_overlap_schedule",
    "disable_radix_cache",
    "enable_mixed_chunk",
    "kv_cache_dtype",
    "mem_fraction_static",
    "page_size",
)


class SglangClient(EngineClient):
    shaping_arguments: ClassVar = {
        "adaptive": "--speculative-adaptive",
        "tree": r"--speculative-(eagle-topk|ngram-max-bfs-breadth)[ =](?!1\b)",
    }

    _heeds_seeds = False  # until the server says otherwise

    def cache_block(self, settings: ServerSettings) -> int:
        sizes = (settings.other.get(key, "") for key in ("page_size", _TRACK_INTERVAL))
        return math.lcm(*(int(size) for size in sizes if size.isdigit()))

    def settings(self, log: str) -> ServerSettings:
        info = self.control.json("/server_info")
        state = info["internal_states"][0]
        self._heeds_seeds = bool(info.get("enable_deterministic_inference")) or not info["version"].startswith("0.")
        # As --max-running-requests counts: over all groups of DP attention, but for each replica of plain DP.
        groups = len(info["internal_states"]) if info.get("enable_dp_attention") else 1
        shown = (*_SETTINGS_SHOWN, *[_TRACK_INTERVAL] * bool(info.get("uses_mamba_radix_cache")))
        return ServerSettings(
            version=info["version"],
            context=info["context_length"] or self.control.json("/v1/models")["data"][0]["max_model_len"],
            max_sequences=state["effective_max_running_requests_per_dp"] * groups,
            kv_tokens=info["max_total_num_tokens"],
            other={key: str(info[key]) for key in shown if key in info},
        )

    def encode_text(self, text: str) -> list[int]:
        return self._tokenize({"prompt": text})

    def encode_chat(self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]]) -> list[int]:
        return self.encode_chat_with(messages, tools, {})

    def encode_chat_with(
        self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]], template_kwargs: Mapping[str, Any]
    ) -> list[int]:
        return self._tokenize(client.chat_body(messages, tools, template_kwargs))

    def _tokenize(self, body: dict[str, Any]) -> list[int]:
        try:
            return list(self.control.json("/tokenize", body)["tokens"])
        except ControlError as error:
            if error.status != 500:
                raise
            # Seen on 0.5.17, which cannot write the library's default of 10**30 as JSON.
            hint = "SGLang does that if the model's tokenizer_config.json has no model_max_length; add one"
            raise SetupError(f"{error}. {hint}") from error

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.control.json("/detokenize", {"tokens": list(tokens), "skip_special_tokens": False})["text"])

    def request(self, request: CompletionRequest) -> HttpRequest:
        body: dict[str, Any] = {
            "input_ids": request.prompt,
            "stream": request.stream,
            "sampling_params": {
                "max_new_tokens": request.max_tokens,
                "ignore_eos": request.ignore_eos,
                "temperature": 0,
                "repetition_penalty": 1,
                "presence_penalty": 0,
                "frequency_penalty": 0,
            },
        }
        if sampling := request.sampling:
            body["sampling_params"] |= client.common_settings(sampling) | {"top_k": sampling.top_k or -1}
            if sampling.bias:
                body["sampling_params"]["logit_bias"] = {str(token): bias for token, bias in sampling.bias}
            body["sampling_params"] |= {"repetition_penalty": sampling.repetition_penalty} | client.given(
                min_new_tokens=sampling.min_tokens,
                stop_token_ids=sampling.stop_tokens,
                n=sampling.choices > 1 and sampling.choices,
            )
            # A seed takes another sampler than most traffic does, and some builds that do not heed one die of it.
            if sampling.needs_seed and self._heeds_seeds:
                body["sampling_params"]["sampling_seed"] = sampling.seed
            if budget := sampling.thinking_budget:
                body |= {"max_thinking_tokens": budget.tokens, "require_reasoning": True}
            body["sampling_params"] = client.without_unset(body["sampling_params"], sampling, seed=("sampling_seed",))
        if request.recompute:
            body["extra_key"] = uuid.uuid4().hex
        if request.stop:
            body["sampling_params"]["stop"] = request.stop
        if request.logprobs or request.score_last:
            body |= {"return_logprob": True, "top_logprobs_num": _TOP_LOGPROBS}
        if request.score_last:
            # The first position asked for comes back empty.
            body["logprob_start_len"] = len(request.prompt) - request.score_last - 1
        return HttpRequest("/generate", body, request.stream)

    def completion(self, request: CompletionRequest, events: list[Event]) -> Completion:
        last = events[-1][1]
        meta = last["meta_info"]
        reason = meta.get("finish_reason") or {}
        if reason.get("type") == "abort":  # a stream's only way to refuse, as its HTTP status has been sent
            raise error_inside(reason, len(events) - 1)
        finish = client.finish_of(reason.get("type"), {"stop": "stop", "length": "length"})
        totals = [0, *(message["meta_info"]["completion_tokens"] for _, message in events)]
        # Without --incremental-streaming-output, each message repeats all that came before it.
        parts = [last] if len(last["output_ids"]) >= totals[-1] else [message for _, message in events]
        listed, own = [], []
        if count := request.score_last:
            own = meta["input_token_logprobs"][-count:]
            listed = [[*best, entry] for best, entry in zip(meta["input_top_logprobs"][-count:], own, strict=True)]
        elif request.logprobs:
            own = [entry for part in parts for entry in part["meta_info"].get("output_token_logprobs") or ()]
            listed = [best or [] for part in parts for best in part["meta_info"].get("output_top_logprobs") or ()]
        return Completion(
            tokens=tuple(token for part in parts for token in part["output_ids"]),
            count=meta["completion_tokens"],
            finish=finish,
            text="".join(part["text"] for part in parts),
            arrivals=client.arrivals((stamp, totals[n + 1] - totals[n]) for n, (stamp, _) in enumerate(events)),
            drafts=_drafts(meta),
            tops=tuple({token: client.logprob(value) for value, token, *_ in entries} for entries in listed),
            logprobs=tuple(client.logprob(value) for value, *_ in own),
            cached=meta.get("cached_tokens"),
        )

    def format_error(self, request: CompletionRequest, messages: Sequence[dict[str, Any]]) -> str | None:
        if (found := formats.Message.format_error(messages)) or not (count := request.score_last):
            return found
        meta = [messages[-1]["meta_info"]]
        scores = ({key: each[key][-count:] for key in formats.Scores.model_fields} for each in meta)
        return formats.MetaWithScores.format_error(meta) or formats.Scores.format_error(scores)

    def openai_format_error(self, messages: Sequence[dict[str, Any]]) -> str | None:
        return super().openai_format_error(messages) or formats.OpenAiCounts.format_error(messages)

    def openai_options(self, path: str, streamed: bool) -> dict[str, Any]:
        # Before 1.0 only a non-streaming chat reply can carry the counts.
        meta_info = {"return_meta_info": True} if "chat" in path and not streamed else {}
        return super().openai_options(path, streamed) | {"return_spec_tokens_details": True} | meta_info

    def _counts_openai_streams(self, settings: ServerSettings) -> bool:
        return not settings.version.startswith("0.5.")

    def _lora_options(self, name: str) -> dict[str, Any]:
        return {"lora_path": name} if name else {}

    def openai_drafts(self, messages: Sequence[dict[str, Any]]) -> SpecDecodeCounts | None:
        for message in reversed(messages):
            meta = (message.get("choices") or [{}])[0].get("meta_info")
            if counts := (message.get("sglext") or {}).get("spec_tokens_details") or meta:
                return _drafts(counts)
        return None

    def counters(self) -> Counters:
        try:
            metrics = parse_metrics(self.control.text("/metrics"), (_RETRACTIONS,))
        except ControlError as error:
            if error.status != 404:
                raise
            return Counters()  # an attached server without --enable-metrics
        # The series appears with the first retraction.
        return Counters(preemptions=client.summed(metrics, _RETRACTIONS) or 0)


def _drafts(meta: dict[str, Any]) -> SpecDecodeCounts | None:
    """From the reply's own counts: the engine's gauges lag, and its accept length counts the first token too."""
    if not meta.get("spec_verify_ct"):
        return SpecDecodeCounts()
    if "spec_num_correct_drafts" not in meta:
        return None
    histogram = meta.get("spec_correct_drafts_histogram") or []
    return SpecDecodeCounts(
        steps=meta["spec_verify_ct"],
        proposed=meta["spec_num_proposed_drafts"],
        accepted=meta["spec_num_correct_drafts"],
        per_position=tuple(sum(histogram[position:]) for position in range(1, len(histogram))),
    )


class SglangEngine(Engine):
    title = "SGLang"
    client = SglangClient
    methods: ClassVar = {
        "eagle": "EAGLE",
        "eagle3": "EAGLE3",
        "mtp": "NEXTN",
        "dflash": "DFLASH",
        "dspark": "DSPARK",
        "draft": "STANDALONE",
        "ngram": "NGRAM",
    }
    speculation_flags = ("--speculative-algorithm",)
    compile_caches = ("SGLANG_CACHE_DIR", "SGLANG_JIT_CACHE_DIR", "SGLANG_DG_CACHE_DIR", "SGLANG_CUTE_AOT_CACHE_DIR")
    unsafe_variables = ("SGLANG_SIMULATE_ACC_",)
    image_command = ("python3", "-m", "sglang.launch_server")
    tested_versions = ((0, 5, 17), (1, 0, 1))
    _program = r"serve|sglang\.launch_server"
    _uses_argparse = True
    _key_flags: ClassVar = {
        "revision": ("--revision",),
        "context": ("--context-length",),
        "max_sequences": ("--max-running-requests",),
        "tensor_parallel": ("--tp-size", "--tensor-parallel-size"),
        "memory_share": ("--mem-fraction-static",),
        "speculation": tuple(f"--speculative-{name}" for name in _SET_BY_A_DRAFT),
    }
    _args_only = ("--model-path", *_TREE_WIDTHS)
    _shaping_flags = (("--speculative-adaptive",), _TREE_WIDTHS)

    def _replicas(self) -> int:
        return self.number_given("--dp-size", "--data-parallel-size", "--dp") or 1

    def _whole_copies(self) -> int:
        return 1 if self.given("--enable-dp-attention") else self._replicas()

    def _max_sequences(self) -> int | None:
        return (each := super()._max_sequences()) and each * self._whole_copies()

    def _layout(self, settings: ServerSettings, log: str) -> Layout:
        chunk = settings.other.get("chunked_prefill_size", "")
        return Layout(
            max_sequences=settings.max_sequences and settings.max_sequences * self._whole_copies(),
            kv_tokens=settings.kv_tokens,
            reserves_fixed_length=True,
            prefill_chunks=(int(chunk),) if chunk.isdigit() and int(chunk) else (),
            prefix_cache=settings.other.get("disable_radix_cache") != "True",
            replicas=self._replicas(),
        )

    def _state_changes(self, settings: ServerSettings) -> Iterator[StateChange]:
        # Without a timeout it refuses while the scheduler is still finishing the last request.
        yield StateChange("reset", posts(("/flush_cache?timeout=30", {})))
        if self.given("--enable-memory-saver"):
            # Released weights come back only from a copy in host memory.
            tags = {"tags": ["kv_cache", *["weights"] * self.given("--enable-weights-cpu-backup")]}
            yield StateChange("sleep", posts(("/release_memory_occupation", tags), ("/resume_memory_occupation", tags)))

    def size_flags(self) -> tuple[str, ...]:
        # In a tree, k is the depth, and the number of tokens is the user's to choose.
        tree = (self.number_given(*_TREE_WIDTHS) or 1) > 1
        sizes = ("num-steps", "dspark-block-size", "dflash-block-size", *(() if tree else ("num-draft-tokens",)))
        return tuple(f"--speculative-{size}" for size in sizes)

    def gpu_count(self) -> int:
        tensor = self.number_given("--tp-size", "--tensor-parallel-size", "--tp") or self.deployment.tensor_parallel
        pipeline = self.number_given("--pp-size", "--pipeline-parallel-size") or 1
        return tensor * pipeline * self._whole_copies()

    def context(self) -> int | None:
        return self.number_given("--context-length") or self.deployment.context

    def _setup_problem(self, log: str) -> str | None:
        if found := re.search(r"Target model's context_length \((\d+)\) is greater than the derived\D+(\d+)", log):
            return (
                f"the drafter's context of {found[2]} tokens is shorter than the target's {found[1]}; lower context, "
                "or set SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN=1 in the draft's env, as your deployment would"
            )
        return super()._setup_problem(log)

    def environment(self) -> dict[str, str]:
        # Otherwise each health poll generates a token, and the server is warm before its first request.
        return {"SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0"} | super().environment()

    def flags(self, host: str, port: str) -> list[str]:
        deployment, tp_size = self.deployment, self.deployment.tensor_parallel
        options: list[tuple[str, object]] = [
            ("--model-path", deployment.model.source),
            ("--host", host),
            ("--port", port),
            ("--enable-metrics", True),
            # Or the native stream, unlike the OpenAI routes, would grow with the square of a reply's length.
            ("--incremental-streaming-output", True),
            ("--device", "cpu" if deployment.device == "cpu" else None),
            ("--revision", deployment.model.revision),
            ("--context-length", deployment.context),
            ("--max-running-requests", deployment.max_sequences),
            ("--tp-size --tensor-parallel-size --tp", tp_size if tp_size > 1 else None),
            ("--mem-fraction-static", deployment.memory_share),
        ]
        if deployment.speculation:
            options += [(f"--speculative-{name}", value) for name, value in self._speculative(deployment.speculation)]
        return [*self.options(options), *deployment.args]

    def _speculative(self, speculation: Speculation) -> list[tuple[str, object]]:
        k, drafter = speculation.k, speculation.drafter
        # Left unset, these become a tree for some models, and k would mean nothing.
        chain: list[tuple[str, object]] = [("num-steps", k), ("eagle-topk", 1), ("num-draft-tokens", k + 1)]
        sizes: dict[str, list[tuple[str, object]]] = {
            "dflash": [("num-draft-tokens", k + 1)],
            "dspark": [("dspark-block-size", k)],
            "ngram": [("num-draft-tokens", k + 1), ("ngram-max-bfs-breadth", 1)],
        }
        return [
            ("algorithm", self.methods[speculation.method]),
            ("draft-model-path", drafter and drafter.source),
            ("draft-model-revision", drafter and drafter.revision),
            *sizes.get(speculation.method, chain),
        ]
