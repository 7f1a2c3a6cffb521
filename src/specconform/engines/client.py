"""The base class of an engine's HTTP client, and the requests and replies that it translates."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from specconform._client.control import ControlClient, PrometheusMetrics
from specconform._client.events import BadReply, Event
from specconform._client.exchange import HttpRequest
from specconform._evidence.batches import Sampling
from specconform._evidence.run import ServerSettings
from specconform._evidence.traffic import Shape, SpecDecodeCounts
from specconform.engines.formats.openai import OpenAiMessage

Top = dict[int, float]  # logprobs by token
Finish = Literal["stop", "length"]


@dataclass(frozen=True)
class CompletionRequest:
    """A request in token ids; without `sampling`, a greedy one with neutral penalties."""

    prompt_id: str
    prompt: tuple[int, ...]
    max_tokens: int
    stream: bool = False
    ignore_eos: bool = False
    logprobs: bool = False
    score_last: int = 0  # ask for the logprobs of this many final prompt tokens, in place of the output's
    recompute: bool = False  # bypass the prefix cache
    force: int | None = None  # make this token come out; for engines without teacher forcing
    stop: tuple[str, ...] = ()
    hang_up_after: int | None = None  # reads of a stream, after which the client drops the connection
    sampling: Sampling | None = None
    # A body for an OpenAI route, sent in place of the token ids. It never reaches `EngineClient.request`.
    openai: Mapping[str, Any] | None = field(default=None, hash=False)


@dataclass(frozen=True)
class Completion:
    tokens: tuple[int, ...]
    count: int
    finish: Finish
    text: str
    arrivals: tuple[tuple[float, int], ...]  # when tokens came, and how many
    drafts: SpecDecodeCounts | None = None
    tops: tuple[Top, ...] = ()
    logprobs: tuple[float | None, ...] = ()  # of the tokens themselves; None where the engine sent none
    cached: int | None = None  # prompt tokens that came from the prefix cache
    other_choices: tuple[tuple[int, ...], ...] = ()  # with n > 1, the tokens of each choice after the first
    reasoning: str = ""  # on an OpenAI route, what the server's parser took out of `text`
    prompt_tokens: int | None = None  # likewise, as the server counted them


@dataclass(frozen=True)
class Counters:
    """Totals since boot. None where the engine does not count."""

    drafts: SpecDecodeCounts | None = None
    preemptions: int | None = None
    cached: int | None = None  # for engines whose replies do not say


class EngineClient(ABC):
    """Translates between token ids and one engine's HTTP routes."""

    health_path: ClassVar[str] = "/health"
    keep_alive: ClassVar[bool] = True
    teacher_forcing: ClassVar[bool] = True
    penalizes_prompt: ClassVar[bool] = False  # whether a frequency penalty counts the prompt's tokens too
    # What an argument looks like that makes drafts something other than a chain of k tokens.
    shaping_arguments: ClassVar[dict[Shape, str]] = {}
    _caches_across_adapters: ClassVar[bool] = False  # whether its prefix cache mixes up LoRA adapters
    _logprobs_cost: ClassVar[float] = 0  # the time that logprobs add to a decoded token, as a share of its own

    def __init__(self, control: ControlClient, k: int) -> None:
        self.control = control
        self.k = k
        self._shape: Shape = "chain"  # of this server's drafts

    def shape(self, arguments: Sequence[str]) -> Shape:
        line = " ".join(arguments)
        return next((shape for shape, pattern in self.shaping_arguments.items() if re.search(pattern, line)), "chain")

    def cache_block(self, settings: ServerSettings) -> int:
        """The number of tokens that the prefix cache keeps as one."""
        return 1

    def openai_options(self, path: str, streamed: bool) -> dict[str, Any]:
        """What a request to an OpenAI route needs of this engine's own keys: a neutral penalty, and draft counts."""
        return {"repetition_penalty": 1}

    def _counts_openai_streams(self, settings: ServerSettings) -> bool:
        """Whether the drafts of a streamed reply on an OpenAI route can be counted, as those of a whole one can."""
        return True

    def _lora_adapters(self) -> list[str]:
        return [model["id"] for model in self.control.json("/v1/models")["data"] if model.get("parent")]

    def _lora_options(self, name: str) -> dict[str, Any]:
        """The keys with which a chat asks for this LoRA adapter; with an empty name, for none."""
        return {"model": name} if name else {}

    def openai_drafts(self, messages: Sequence[dict[str, Any]]) -> SpecDecodeCounts | None:
        """The counts in such a reply, if it has any."""
        return None

    def openai_format_error(self, messages: Sequence[dict[str, Any]]) -> str | None:
        """How such a reply departs from the OpenAI format, or its counts from the engine's."""
        return OpenAiMessage.format_error(messages)

    @abstractmethod
    def settings(self, log: str) -> ServerSettings: ...

    @abstractmethod
    def encode_text(self, text: str) -> list[int]: ...

    @abstractmethod
    def encode_chat(self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]]) -> list[int]: ...

    def encode_chat_with(
        self, messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]], template_kwargs: Mapping[str, Any]
    ) -> list[int] | None:
        """As `encode_chat`, with `chat_template_kwargs`. None if only the engine's chat route takes those."""
        return None

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str: ...

    @abstractmethod
    def request(self, request: CompletionRequest) -> HttpRequest: ...

    @abstractmethod
    def completion(self, request: CompletionRequest, events: list[Event]) -> Completion:
        """Raises BadReply, or the error of a missing field, for an incomplete reply."""

    def choice_of(self, message: dict[str, Any]) -> int | None:
        """With n > 1, the choice that a message of a stream belongs to. None if it is about all of them."""
        return int(message.get("index", 0))

    def format_error(self, request: CompletionRequest, messages: Sequence[dict[str, Any]]) -> str | None:
        """How a reply departs from the engine's format. If it does not, an error of `completion` is our own bug."""
        return None

    def counters(self) -> Counters:
        """For an engine whose replies do not count their own drafts."""
        return Counters()


def chat_body(
    messages: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]], template_kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    optional = {"tools": list(tools), "chat_template_kwargs": dict(template_kwargs)}
    return {"messages": list(messages)} | {key: value for key, value in optional.items() if value}


def common_settings(sampling: Sampling) -> dict[str, Any]:
    """Under the names that all engines share. Each is sent, or the model's own default would apply."""
    return sampling.model_dump(include={"temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty"})


def given(**settings: Any) -> dict[str, Any]:
    """Those that ask for something. Older releases need not know the others."""
    return {key: value for key, value in settings.items() if value}


def without_unset(settings: dict[str, Any], sampling: Sampling, **keys: tuple[str, ...]) -> dict[str, Any]:
    """`keys` has the engine's own keys for a field of `sampling`, where they differ."""
    unset = {key for name in sampling.unset for key in keys.get(name, (name,))}
    return {key: value for key, value in settings.items() if key not in unset}


def finish_of(reason: object, known: dict[str, Finish]) -> Finish:
    if not isinstance(reason, str) or reason not in known:
        how = "without a finish reason" if reason is None else f"with {reason!r}"
        raise BadReply(f"the reply ended {how}")
    return known[reason]


def arrivals(counts: Iterable[tuple[float, int]]) -> tuple[tuple[float, int], ...]:
    """Messages that came in one read are one arrival."""
    merged: dict[float, int] = {}
    for stamp, count in counts:
        if count:
            merged[stamp] = merged.get(stamp, 0) + count
    return tuple(merged.items())


def logprob(value: float | None) -> float:
    """JSON has no NaN, so engines send null."""
    return float("nan") if value is None else float(value)


def summed(metrics: PrometheusMetrics, name: str) -> int | None:
    return round(sum(value for _, value in metrics[name])) if name in metrics else None


def draft_counters(prefix: str) -> tuple[str, ...]:
    """Steps, proposed, accepted and accepted by position, under the names that two of the engines share."""
    counted = ("drafts", "draft_tokens", "accepted_tokens", "accepted_tokens_per_pos")
    return tuple(f"{prefix}:spec_decode_num_{name}_total" for name in counted)


def drafts_in(metrics: PrometheusMetrics, names: tuple[str, ...]) -> SpecDecodeCounts | None:
    steps, proposed, accepted = (summed(metrics, name) for name in names[:3])
    if steps is None or proposed is None or accepted is None:
        return None
    by_position: Counter[int] = Counter()
    for labels, value in metrics.get(names[3], []):
        by_position[int(labels["position"])] += round(value)
    per_position = tuple(by_position[position] for position in range(len(by_position)))
    return SpecDecodeCounts(steps=steps, proposed=proposed, accepted=accepted, per_position=per_position)
