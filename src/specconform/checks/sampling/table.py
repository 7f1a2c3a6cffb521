"""The settings that need no logprobs: what is sent for each, and what must hold of the replies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from specconform._evidence.batches import Sampling, StoredRequest, ThinkingBudget

THINKING_START, THINKING_END = "<think>", "</think>"
# Its next token is new, and the one after that a repeat. So a penalty first bites on a drafted token.
NUMBERED_LIST = "".join(f"{number}. The cat sat in a hat, too.\n" for number in (1, 2, 3))
NEIGHBOUR = "neighbour"  # the prompt id of the request that shares each batch, with other settings
BESIDES_A_DRAFT = 3  # the other tokens of a greedy reply with two choices
_CHOSEN = ("top_k", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty")
# Each is the period of a cycle and a penalty, of at most 2 for some engines. A mild one lets a run of drafts begin.
_PENALTIES = ((3, 1.3), (2, 2.0), (8, 2.0), (1, 2.0), (4, 1.5))
_PENALIZED_PROMPT = 20
_OPENING = 3
_SAMPLED_TOKENS = 6
# Long enough that two samples differ, and short enough that noise seldom parts two with one seed.
_SEEDED_TOKENS = 8
# With three tokens left, noise cannot move a draw along a long tail.
_VARIED = Sampling(temperature=2, top_k=3)


@dataclass(frozen=True)
class Material:
    """What requests are made of."""

    k: int
    cycles: Sequence[StoredRequest]
    greedy: tuple[int, ...]  # the reply to the first cycle
    words: Sequence[str]  # the text of each of its tokens
    thought: StoredRequest  # a cycle that follows THINKING_START
    thought_tokens: int
    numbered_list: tuple[int, ...]
    penalties: int  # how many to try
    pairs: int

    @property
    def opening(self) -> StoredRequest:
        """After two random words a model is unsure."""
        cycle = self.cycles[0]
        return _changed(cycle, prompt_id=f"{cycle.prompt_id}/opening", prompt=cycle.prompt[:_OPENING])

    @property
    def places(self) -> range:
        """Each place in a draft, and that of the token after it. A reply's first token comes from the prompt."""
        return range(1, min(self.k + 2, len(self.greedy)))


@dataclass(frozen=True)
class Row:
    kind: str  # of its batches. Runs store it, so it is an identifier
    code: str
    title: str
    # A greedy reply must be the baseline's. Sampled requests come in pairs, which must give one text, or two.
    expects: Literal["the baseline's reply", "one text", "two texts"]
    fields: tuple[str, ...]  # of `Sampling`; an engine whose request is the same without them has no such setting
    requests: Callable[[Material], Iterator[StoredRequest]]

    @property
    def is_paired(self) -> bool:
        return self.expects != "the baseline's reply"

    @property
    def setting(self) -> str:
        return self.code.partition(".")[2]

    def without(self, asked: StoredRequest) -> StoredRequest:
        return resampled(asked, **{name: getattr(Sampling(), name) for name in self.fields})


def _changed(asked: StoredRequest, **fields: Any) -> StoredRequest:
    return asked.model_copy(update=fields)


def resampled(asked: StoredRequest, **fields: Any) -> StoredRequest:
    return _changed(asked, sampling=(asked.sampling or Sampling()).model_copy(update=fields))


def neighbour(material: Material) -> StoredRequest:
    """A setting has to reach its own request's rows of a batch, and no others."""
    return _changed(material.cycles[0], prompt_id=NEIGHBOUR, max_tokens=material.k + 1, sampling=_VARIED)


def _repetition_penalties(material: Material) -> Iterator[StoredRequest]:
    """Some engines count only the reply's tokens, so it is longer than a turn of its cycle."""
    for cycle in material.cycles[:2]:
        for period, penalty in reversed(_PENALTIES[: material.penalties - 1]):
            yield StoredRequest(
                prompt_id=f"{cycle.prompt_id}/repeating-{period}",
                prompt=cycle.prompt[:1] + (cycle.prompt[-period:] * _PENALIZED_PROMPT)[-_PENALIZED_PROMPT:],
                max_tokens=period + material.k + 2,
                sampling=Sampling(repetition_penalty=penalty),
            )
    listed = StoredRequest(prompt_id="numbered-list", prompt=material.numbered_list, max_tokens=2 * material.k + 3)
    yield resampled(listed, repetition_penalty=2)


def _banned_phrases(material: Material) -> Iterator[StoredRequest]:
    """Two and three words of the reply, which end at each place in a draft."""
    for place in material.places:
        for start in range(max(place - 2, 0), place):
            if (phrase := "".join(material.words[start : place + 1])).strip():
                yield resampled(_changed(material.cycles[0], max_tokens=place + 2), banned_phrases=(phrase,))


def _minimum_lengths(material: Material) -> Iterator[StoredRequest]:
    """A stop token at each place in a draft: the first at which it may come, and the last at which it may not."""
    for place in material.places:
        asked = _changed(material.cycles[0], max_tokens=place + 3)
        for fewest in place, place + 1:
            yield resampled(asked, min_tokens=fewest, stop_tokens=(material.greedy[place],))


def _thinking_budgets(material: Material) -> Iterator[StoredRequest]:
    for tokens in range(1, material.k + 2):
        budget = ThinkingBudget(
            tokens=tokens, start=THINKING_START, end=THINKING_END, in_prompt=material.thought_tokens
        )
        yield resampled(_changed(material.thought, max_tokens=tokens + 3), thinking_budget=budget)


def _greedy_choices(material: Material) -> Iterator[StoredRequest]:
    """An engine may refuse several choices at temperature 0."""
    for cycle in material.cycles[:2]:
        yield resampled(
            _changed(cycle, max_tokens=material.k + BESIDES_A_DRAFT, stream=True), temperature=1, top_k=1, choices=2
        )


def _default_penalties(material: Material) -> Iterator[StoredRequest]:
    return (resampled(_changed(cycle, max_tokens=material.k + 3), unset=_CHOSEN) for cycle in material.cycles)


def _one_seed(material: Material) -> Iterator[StoredRequest]:
    for pair in range(material.pairs):
        cycle = _changed(material.cycles[pair % len(material.cycles)], max_tokens=_SEEDED_TOKENS, sampling=_VARIED)
        yield from [resampled(cycle, seed=pair + 1, needs_seed=True)] * 2


def _openings(
    per_pair: int = 2, stream: bool = False, **settings: Any
) -> Callable[[Material], Iterator[StoredRequest]]:
    def requests(material: Material) -> Iterator[StoredRequest]:
        opening = _changed(material.opening, max_tokens=_SAMPLED_TOKENS, stream=stream)
        # The defaults' tokens are compared too, so that they need more samples.
        pairs = material.pairs if "temperature" in settings.get("unset", ()) else material.pairs // 2
        return (resampled(opening, seed=number + 1, **settings) for number in range(per_pair * pairs))

    return requests


def _greedy(setting: str, title: str, field: str, requests: Callable[[Material], Iterator[StoredRequest]]) -> Row:
    return Row(setting, f"ignored_setting.{setting}", title, "the baseline's reply", (field,), requests)


def _varied(setting: str, title: str, fields: tuple[str, ...], per_pair: int = 2, **settings: Any) -> Row:
    requests = _openings(per_pair, **settings)
    return Row(f"sampled_{setting}", f"repeated_sample.{setting}", title, "two texts", fields, requests)


DEFAULTS = _varied("defaults", "sampling with the defaults", ("unset",), unset=("temperature", *_CHOSEN))
ONE_SEED = Row("seed", "ignored_setting.seed", "a seed", "one text", ("seed",), _one_seed)
OTHER_SEED = _varied("other_seed", "sampling with different seeds", ("seed",), temperature=1, needs_seed=True)
ROWS = (
    _greedy("repetition_penalty", "the repetition penalty", "repetition_penalty", _repetition_penalties),
    _greedy("banned_phrase", "a banned phrase", "banned_phrases", _banned_phrases),
    _greedy("min_tokens", "a minimum length", "min_tokens", _minimum_lengths),
    _greedy("thinking_budget", "a thinking budget", "thinking_budget", _thinking_budgets),
    _greedy("n", "n = 2", "choices", _greedy_choices),
    _greedy("defaults", "leaving the penalties unset", "unset", _default_penalties),
    ONE_SEED,
    _varied("no_seed", "sampling with no seed", (), temperature=1, unset=("seed",)),
    OTHER_SEED,
    # An engine may verify greedily whenever a request has cut-offs, which is what most clients send.
    _varied("top_p", "sampling with top-p and top-k", (), temperature=1, top_p=0.95, top_k=20, unset=("seed",)),
    _varied("n", "sampling two choices", ("choices",), 1, stream=True, temperature=1, choices=2, unset=("seed",)),
    DEFAULTS,
)
