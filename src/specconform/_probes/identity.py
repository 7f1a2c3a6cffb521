"""The speculative server writes; the baseline writes too, measures its own noise, and scores each difference."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from specconform._checks.identity import shared_prefix
from specconform._checks.noise import regret
from specconform._engines.wire import Completion, Generation
from specconform._evidence.probes import Excerpt, IdentityPrompt, Outputs, Position, Scored, Scores
from specconform._evidence.traffic import Traffic
from specconform._matrix.matrix import REPETITIVE, Case
from specconform._probes import encoding, scoring
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session

_EXCERPT_TOKENS = 8
_WIDEST_BATCH = 512


def write(session: Session, job: Job) -> Iterator[Outputs]:
    sizes = job.sizes
    concurrency = job.case.checks.identity.concurrency or sizes.identity_concurrency
    prompts = job.supply.for_identity(sizes.identity_alone + max(sizes.identity_batched, concurrency))
    # Limits differ, so that requests leave a batch at different times and end at every offset in a draft.
    requests = [
        replace(request, max_tokens=request.max_tokens - 7 * index % (request.max_tokens // 3))
        for index, request in enumerate(encoding.generations(session, prompts, sizes.output_tokens))
    ]
    sent = {
        prompt.id: IdentityPrompt(text=encoding.text_of(prompt), tokens=request.prompt)
        for prompt, request in zip(prompts, requests, strict=True)
    }
    phases: list[Traffic] = []
    for part, together in (requests[: sizes.identity_alone], 1), (requests[sizes.identity_alone :], concurrency):
        phases.append(session.send(part, together).traffic)
        yield Outputs(prompts=sent, phases=tuple(phases))


def score(session: Session, earlier: Sequence[tuple[Job, Outputs]]) -> Iterator[Scores]:
    replies = [(reply, written) for _, written in earlier for phase in written.phases for reply in phase.replies]
    requests = {
        reply.prompt_id: Generation(
            reply.prompt_id, written.prompts[reply.prompt_id].tokens, reply.max_tokens, logprobs=True
        )
        for reply, written in replies
    }
    alone = session.send(list(requests.values()))
    own = dict(zip(requests, alone.completions, strict=True))
    scores = Scores(
        reference={name: _as_written(name, completion) for name, completion in own.items()},
        repeats=(),
        outputs=(),
        proposed=alone.traffic.drafts.proposed if alone.traffic.drafts else 0,
    )
    yield scores
    differing = dict.fromkeys((r.prompt_id, r.tokens) for r, _ in replies if r.tokens != own[r.prompt_id].tokens)
    if not differing:
        return  # equal outputs need no tolerance
    # A verify step computes k + 1 rows for each request, and engines pick their kernels by the number of rows.
    rows = max(written.phases[-1].concurrency * (job.case.k + 1) for job, written in earlier)
    width = min(rows, _most_at_once(session, earlier[0][0].case))
    batched = list(dict.fromkeys(reply.prompt_id for _, written in earlier for reply in written.phases[-1].replies))
    repeats = (
        *_in_a_batch(session, [requests[name] for name in batched], width),
        *_as_prompts(session, requests, own, batched),
    )
    scores = scores.model_copy(update={"repeats": repeats, "narrow": width < rows})
    yield scores
    outputs: list[Scored] = []
    for name, tokens in differing:
        session.ticker.detail = f"scoring output {len(outputs) + 1} of {len(differing)}"
        outputs.append(_score(session, requests[name], own[name], tokens))
    yield scores.model_copy(update={"outputs": tuple(outputs)})


def _as_written(name: str, completion: Completion) -> Scored:
    return Scored(
        prompt_id=name, tokens=completion.tokens, positions=scoring.positions(completion.tokens, completion.tops)
    )


def _most_at_once(session: Session, case: Case) -> int:
    assert session.settings
    limit = session.settings.max_sequences or case.model.max_sequences or case.engine.max_sequences
    return min(limit or _WIDEST_BATCH, _WIDEST_BATCH)


def _in_a_batch(session: Session, requests: list[Generation], width: int) -> Iterator[Scored]:
    """The baseline's own outputs again, decoded side by side."""
    # Copies fill the batch. They need no logprobs, which are slow, and run on so that it stays full.
    longest = max(request.max_tokens for request in requests)
    copies = [
        replace(request, logprobs=False, ignore_eos=True, max_tokens=longest)
        for request in itertools.islice(itertools.cycle(requests), max(0, width - len(requests)))
    ]
    again = session.send([*copies, *requests], width).completions[len(copies) :]
    return (_as_written(request.prompt_id, completion) for request, completion in zip(requests, again, strict=True))


def _as_prompts(
    session: Session, requests: dict[str, Generation], own: dict[str, Completion], batched: list[str]
) -> Iterator[Scored]:
    """The baseline's own outputs again, computed as part of a prompt."""
    for name, request in requests.items():
        tokens = own[name].tokens
        if session.wire.teacher_forcing:
            yield Scored(prompt_id=name, tokens=tokens, positions=scoring.score(session, request, (), tokens))
        elif name not in batched:
            # Nothing can be read off a prompt here, so half of the output becomes one and the rest is decoded on it.
            start = len(tokens) // 2
            rest = replace(
                request, prompt=request.prompt + tokens[:start], max_tokens=len(tokens) - start, recompute=True
            )
            again_scored = _as_written(name, session.send([rest]).completions[0])
            yield again_scored.model_copy(update={"tokens": tokens[:start] + again_scored.tokens, "start": start})


def _score(session: Session, request: Generation, own: Completion, tokens: tuple[int, ...]) -> Scored:
    parting = shared_prefix(tokens, own.tokens)
    # The baseline's own run has seen the prefix of the first differing token too.
    known = min(parting + 1, len(tokens), len(own.tokens))
    if known > parting and not own.tops[parting]:
        known = parting
    positions = scoring.positions(tokens[:known], own.tops[:known])
    positions += scoring.score(session, request, tokens[:known], tokens[known:])
    excerpts = {}
    for index in {parting, *_new_highs(positions, parting)}:
        theirs = own.tokens[index:]
        if index > parting:
            onward = replace(
                request, prompt=request.prompt + tokens[:index], max_tokens=_EXCERPT_TOKENS, logprobs=False
            )
            theirs = session.send([onward]).completions[0].tokens
        parts = (
            (request.prompt + tokens[:index])[-2 * _EXCERPT_TOKENS :],
            theirs[:_EXCERPT_TOKENS],
            tokens[index:][:_EXCERPT_TOKENS],
        )
        before, baseline, speculative = (session.wire.decode(part) if part else "" for part in parts)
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


PROBE = Probe("identity", Outputs, write, Scores, score, workloads=lambda job: [*job.supply.names, REPETITIVE])
