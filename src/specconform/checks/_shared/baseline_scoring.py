"""The baseline writes its own reply to each prompt, measures its own noise, and scores each output that differs."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from specconform._evidence.scores import Excerpt, Position, Scored, Scores
from specconform._matrix.matrix import Case
from specconform._probing.session import Session
from specconform.checks._shared import scoring
from specconform.checks._shared.noise import measure, regret
from specconform.checks._shared.regrets import shared_prefix
from specconform.engines.client import Completion, CompletionRequest

_EXCERPT_TOKENS = 8
_WIDEST_BATCH = 512
_MOST_RECHECKED = 4
_TOKENS_DECODED_AGAIN = (0, 1, 2, 4, 8, 16, 32, 64)
Requests = Mapping[str, CompletionRequest]  # by prompt id


@dataclass(frozen=True)
class Batch:
    """The prompts that the baseline decodes side by side to show its noise."""

    names: Sequence[str]
    width: int
    narrow: bool

    @classmethod
    def like(cls, session: Session, names: Iterable[str], loads: Sequence[tuple[Case, int]]) -> "Batch":
        """A verify step computes k + 1 rows for each request, and engines pick their kernels by the number of rows."""
        rows = max(concurrency * (case.k + 1) for case, concurrency in loads)
        width = min(rows, _most_at_once(session, loads[0][0]))
        return cls(list(dict.fromkeys(names)), width, width < rows)


def compare(
    session: Session, requests: Requests, outputs: Iterable[tuple[str, tuple[int, ...]]], batch: Batch
) -> Iterator[Scores]:
    """`requests` ask for logprobs. Each of `outputs` is the name of one, and what some server wrote for it."""
    alone = session.send(list(requests.values()))
    own = dict(zip(requests, alone.completions, strict=True))
    reference = {name: scoring.as_written(name, completion) for name, completion in own.items()}
    proposed = alone.traffic.drafts.proposed if alone.traffic.drafts else 0
    scores = Scores(reference=reference, repeats=(), outputs=(), proposed=proposed)
    yield scores
    differing = dict.fromkeys((name, tokens) for name, tokens in outputs if tokens != own[name].tokens)
    if not differing:
        return  # equal outputs need no tolerance
    scores = with_noise(session, scores, requests, batch)
    yield scores
    scored: list[Scored] = []
    for name, tokens in differing:
        session.progress.detail = f"scoring output {len(scored) + 1} of {len(differing)}"
        scored.append(_score(session, requests[name], own[name], tokens))
    yield scores.model_copy(update={"outputs": tuple(_rechecked(session, requests, scored, scores))})


def _rechecked(session: Session, requests: Requests, outputs: list[Scored], scores: Scores) -> list[Scored]:
    """On a chaotic model, recompute a lone wrong token's position, to see if the baseline is unsteady there too."""
    noise = measure(scores)
    beyond = [[i for i, view in enumerate(each.positions) if regret(view) > noise.bulk_tolerance] for each in outputs]
    if not noise.chaotic or sum(map(bool, beyond)) > _MOST_RECHECKED:
        return outputs
    rechecked = []
    for output, indices in zip(outputs, beyond, strict=True):
        request = requests[output.prompt_id]
        views = {index: tuple(_views(session, request, output.tokens[: index + 1])) for index in indices[-1:]}
        rechecked.append(output.model_copy(update={"rechecks": views}))
    return rechecked


def _views(session: Session, request: CompletionRequest, tokens: tuple[int, ...]) -> Iterator[Position]:
    """Recompute the last token's logprobs. Each split between prefill and decode rounds differently."""
    for decoded in (count for count in _TOKENS_DECODED_AGAIN if count < len(tokens)):
        start = len(tokens) - 1 - decoded
        again = replace(request, prompt=request.prompt + tokens[:start], max_tokens=decoded + 1, recompute=True)
        went = session.send([again], counted=False).completions[0]
        if went.tokens[:decoded] == tokens[start:-1] and len(went.tops) > decoded and went.tops[decoded]:
            yield from scoring.positions(tokens[-1:], went.tops[-1:])


def with_noise(session: Session, scores: Scores, requests: Requests, batch: Batch) -> Scores:
    repeats = (
        *scores.repeats,
        *_in_a_batch(session, [requests[name] for name in batch.names], batch.width),
        *_as_prompts(session, requests, scores.reference, batch.names),
    )
    return scores.model_copy(update={"repeats": repeats, "narrow": batch.narrow})


def _most_at_once(session: Session, case: Case) -> int:
    limit = session.settings.max_sequences or case.model.max_sequences or case.engine.max_sequences
    return min(limit or _WIDEST_BATCH, _WIDEST_BATCH)


def _in_a_batch(session: Session, requests: list[CompletionRequest], width: int) -> Iterator[Scored]:
    """The baseline's own outputs again, decoded side by side."""
    # Copies fill the batch. They need no logprobs, which are slow, and run on so that it stays full.
    longest = max(request.max_tokens for request in requests)
    copies = [
        replace(request, logprobs=False, recompute=False, ignore_eos=True, max_tokens=longest)
        for request in itertools.islice(itertools.cycle(requests), max(0, width - len(requests)))
    ]
    again = session.send([*copies, *requests], width).completions[len(copies) :]
    return map(scoring.as_written, (request.prompt_id for request in requests), again)


def _as_prompts(
    session: Session, requests: Requests, own: Mapping[str, Scored], batched: Sequence[str]
) -> Iterator[Scored]:
    """The baseline's own outputs again, computed as part of a prompt."""
    for name, request in requests.items():
        tokens = own[name].tokens
        head = tokens[: max(0, scoring.scorable_length(session, request.prompt + tokens) - len(request.prompt))]
        if 2 * len(head) >= len(tokens):
            yield Scored(prompt_id=name, tokens=head, positions=scoring.score(session, request, (), head))
        elif name not in batched:
            # Nothing can be read off a prompt here, so half of the output becomes one and the rest is decoded on it.
            start = len(tokens) // 2
            prompt = request.prompt + tokens[:start]
            rest = replace(request, prompt=prompt, max_tokens=len(tokens) - start, recompute=True)
            again_scored = scoring.as_written(name, session.send([rest], counted=False).completions[0])
            yield again_scored.model_copy(update={"tokens": tokens[:start] + again_scored.tokens, "start": start})


def _score(session: Session, request: CompletionRequest, own: Completion, tokens: tuple[int, ...]) -> Scored:
    parting = shared_prefix(tokens, own.tokens)
    # The baseline's own run has seen the prefix of the first differing token too.
    known = min(parting + 1, len(tokens), len(own.tokens))
    if known > parting and not own.tops[parting]:
        known = parting
    positions = scoring.positions(tokens[:known], own.tops[:known])
    positions += scoring.score(session, request, tokens[:known], tokens[known:])
    excerpts = {}
    for index in {parting, *_new_highs(positions, parting)}:
        prefix, theirs = request.prompt + tokens[:index], own.tokens[index:]
        if index > parting:
            onward = replace(request, prompt=prefix, max_tokens=_EXCERPT_TOKENS, logprobs=False)
            theirs = session.send([onward], counted=False).completions[0].tokens
        parts = prefix[-2 * _EXCERPT_TOKENS :], theirs[:_EXCERPT_TOKENS], tokens[index:][:_EXCERPT_TOKENS]
        before, baseline, speculative = (session.client.decode(part) if part else "" for part in parts)
        excerpts[index] = Excerpt(before=before, baseline=baseline, speculative=speculative)
    return Scored(prompt_id=request.prompt_id, tokens=tokens, positions=positions, excerpts=excerpts)


def _new_highs(positions: Sequence[Position], start: int) -> Iterator[int]:
    """Whatever the tolerance, the first token beyond it has a higher regret than any before it."""
    highest = 0.0
    for index, position in enumerate(positions[start:], start=start):
        if regret(position) > highest or not position.listed:
            yield index
            if not position.listed:
                return
            highest = regret(position)
