"""The baseline scores a sample of the replies that other checks got from the speculative server."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from specconform._evidence.folder import RunFolder
from specconform._evidence.scores import Excerpt, Position, Scored
from specconform._evidence.served import SERVED, SERVED_SCORES, ScoredReply, ServedReplies, ServedReply, ServedScores
from specconform._matrix.profiles import BATCH_CONCURRENCY, Sizes
from specconform._probing import encoding
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform.checks._shared import scoring
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.spec import BaselineWork
from specconform.checks.identity import served_judge, settings
from specconform.engines.client import Completion, CompletionRequest, Top

_ROUNDS = 3  # each may prefill the prompt again
_SAMPLED_STRIDE = 4  # a sampled reply soon leaves the baseline's greedy path
_LONG_PROMPT, _TOKENS_TOGETHER = 1024, 16_384
_EXCERPT_TOKENS = 8
_BEFORE_ONSET = 4


def baseline_steps(work: BaselineWork) -> Iterator[Step]:
    samples = ((job, _sample_of(work.folder, job.case.id)) for job in work.jobs if "identity" in job.checks)
    due = [(job, replies) for job, replies in samples if replies]
    stored = work.folder.recording(work.server_id, SERVED_SCORES, ServedScores)
    done = stored.complete.digests if stored and stored.complete else {}
    if any(done.get(job.case.id) != _digest(replies) for job, replies in due):
        yield Step(SERVED_SCORES, partial(_score_cases, work, due))


def _sample_of(folder: RunFolder, server_id: str) -> list[ServedReply]:
    recording = folder.recording(server_id, SERVED, ServedReplies)
    return recording.evidence.replies if recording and recording.evidence else []


def _digest(replies: Iterable[ServedReply]) -> str:
    return hashlib.sha256(repr([(reply.prompt_id, reply.tokens) for reply in replies]).encode()).hexdigest()[:16]


def _score_cases(
    work: BaselineWork, due: Sequence[tuple[Job, list[ServedReply]]], session: Session
) -> Iterator[ServedScores]:
    stored = work.folder.recording(work.server_id, SERVED_SCORES, ServedScores)
    scores = (stored and stored.complete) or ServedScores()
    sizes, fresh = due[0][0].sizes, list[ScoredReply]()
    for job, replies in due:
        if scores.digests.get(job.case.id) != (digest := _digest(replies)):
            known = [each for own in scores.by_case.values() for each in own]
            fresh += (own := _score(session, sizes, pick(replies, sizes), known))
            by_case, digests = scores.by_case | {job.case.id: own}, scores.digests | {job.case.id: digest}
            scores = scores.model_copy(update={"by_case": by_case, "digests": digests})
    if suspects := [each.reply for each in served_judge.suspects(fresh)]:
        controls = _controls(session, sizes, suspects, _sample_of(work.folder, work.server_id))
        scores = scores.model_copy(update={"controls": (*scores.controls, *_score(session, sizes, controls, ()))})
    yield scores


def pick(replies: Iterable[ServedReply], sizes: Sizes) -> list[ServedReply]:
    """The strata take turns. The extremes of length and load come first, so that no limit cuts them out."""
    strata: dict[object, list[ServedReply]] = {}
    for reply in sorted(replies, key=lambda reply: reply.stratum, reverse=True):
        strata.setdefault(reply.stratum, []).append(reply)
    turns = [reply for turn in itertools.zip_longest(*strata.values()) for reply in turn if reply]
    extremes = [max(turns, key=lambda reply: reply.stratum[axis]) for axis in range(5)] if turns else []
    picked = list(dict.fromkeys(extremes))
    room = sizes.of(settings.SCORED_PROMPT_TOKENS) - sum(len(reply.prompt) for reply in picked)
    for reply in turns:
        if len(picked) < sizes.of(settings.SCORED_REPLIES) and len(reply.prompt) <= room and reply not in picked:
            picked.append(reply)
            room -= len(reply.prompt)
    return picked


def _controls(
    session: Session, sizes: Sizes, suspects: Sequence[ServedReply], own: Sequence[ServedReply]
) -> list[ServedReply]:
    """The baseline's replies to like traffic show whether a fault is the engine's own."""
    strata = {reply.stratum for reply in suspects}
    controls = [reply for reply in own if reply.stratum in strata]
    unmatched = strata - {reply.stratum for reply in controls}
    for reply in pick((reply for reply in suspects if reply.stratum in unmatched), sizes):
        length = min(len(reply.tokens), sizes.of(settings.SCORED_TOKENS))
        again = CompletionRequest(
            reply.prompt_id, reply.prompt, length, ignore_eos=reply.ignore_eos, sampling=reply.sampling
        )
        tokens = session.send([again], counted=False).completions[0].tokens
        controls.append(
            reply.model_copy(update={"tokens": tokens, "concurrency": 1, "preempted": False, "stalled_at": None})
        )
    return pick(controls, sizes)


def _score(
    session: Session, sizes: Sizes, replies: Sequence[ServedReply], known: Iterable[ScoredReply]
) -> tuple[ScoredReply, ...]:
    scored = {each.reply: each.scored for each in known}
    waiting = []
    for reply in (reply for reply in replies if reply not in scored):
        if encoding.misfit(session.settings.context, len(reply.prompt), len(reply.tokens)):
            scored[reply] = Scored(prompt_id=reply.prompt_id, tokens=(), positions=())
        elif scoring.reads_off_prompt(session, reply.prompt + reply.tokens):
            session.progress.detail = f"scoring reply {len(scored) + 1}"
            views = scoring.score(session, CompletionRequest(reply.prompt_id, reply.prompt, 1), (), reply.tokens)
            scored[reply] = Scored(prompt_id=reply.prompt_id, tokens=(), positions=views)
        else:
            waiting.append(reply)
    for group in _groups(waiting, min(session.settings.context, _TOKENS_TOGETHER)):
        scored |= _follow_together(session, sizes, group)
    every = [ScoredReply(reply=reply, scored=scored[reply]) for reply in replies]
    suspects = served_judge.suspects(every)
    return tuple(_with_excerpt(session, each) if each in suspects else each for each in every)


def _groups(replies: Iterable[ServedReply], most: int) -> list[list[ServedReply]]:
    """A long prompt goes alone: the baseline must not be under the pressure that is being judged."""
    groups, room = list[list[ServedReply]](), 0
    for reply in sorted(replies, key=lambda reply: len(reply.prompt)):
        if (length := len(reply.prompt) + len(reply.tokens)) > room or len(reply.prompt) > _LONG_PROMPT:
            groups, room = [*groups, []], most
        groups[-1].append(reply)
        room -= length
    return groups


def _follow_together(session: Session, sizes: Sizes, replies: Sequence[ServedReply]) -> dict[ServedReply, Scored]:
    """The baseline decodes a stretch of each reply, and is put back on its path where it differs."""
    length = sizes.of(settings.SCORED_TOKENS)
    starts = {reply: window_start(reply, length) for reply in replies}
    ends = {reply: min(start + length, len(reply.tokens)) for reply, start in starts.items()}
    views: dict[ServedReply, list[Position]] = {reply: [] for reply in replies}
    for _ in range(_ROUNDS):
        places = {reply: at for reply in replies if (at := starts[reply] + len(views[reply])) < ends[reply]}
        if not places:
            break
        requests = [_onward(reply, at, ends[reply] - at) for reply, at in places.items()]
        went = session.send(requests, sizes.of(BATCH_CONCURRENCY), counted=False).completions
        for (reply, at), completion in zip(places.items(), went, strict=True):
            views[reply] += _views(reply, reply.tokens[at:], completion)
    return {
        reply: Scored(prompt_id=reply.prompt_id, tokens=(), positions=tuple(views[reply]), start=starts[reply])
        for reply in replies
    }


def window_start(reply: ServedReply, length: int) -> int:
    """Where a fault would show. Once a reply is stuck in a loop, the baseline goes on with it too."""
    tokens, last = reply.tokens, max(0, len(reply.tokens) - length)
    backwards = tokens[::-1]
    looped = max(period + shared_prefix(backwards, backwards[period:]) for period in range(1, length // 4 + 1))
    if 2 * looped > length:
        return min(last, max(0, len(tokens) - looped - _BEFORE_ONSET))
    if reply.stalled_at is not None:
        return min(last, max(0, reply.stalled_at - _BEFORE_ONSET))
    return last if sum(reply.prompt) % 2 else 0  # damage to a cache builds up, and a bad prefill shows at once


def _onward(reply: ServedReply, at: int, left: int) -> CompletionRequest:
    request = CompletionRequest(reply.prompt_id, reply.prompt + reply.tokens[:at], left, logprobs=True)
    length = min(left, _SAMPLED_STRIDE) if reply.temperature else left
    return replace(request, max_tokens=length, ignore_eos=reply.ignore_eos)


def _views(reply: ServedReply, rest: Sequence[int], went: Completion) -> tuple[Position, ...]:
    known = min(shared_prefix(rest, went.tokens) + 1, len(rest), len(went.tops))
    tops = went.tops[:known]
    if reply.ignore_eos:
        tops = tuple(map(_without_banned, tops, went.tokens))
    return scoring.positions(rest[:known], tops)


def _without_banned(top: Top, chosen: int) -> Top:
    """An engine may ignore the end token by banning it, and still list it first."""
    best = max(top, key=top.__getitem__, default=chosen)
    return top if best == chosen or chosen not in top else {t: value for t, value in top.items() if t != best}


def _with_excerpt(session: Session, each: ScoredReply) -> ScoredReply:
    reply, scored, index = each.reply, each.scored, served_judge.worst_place(each)
    before = (reply.prompt + reply.tokens[:index])[-2 * _EXCERPT_TOKENS :]
    parts = before, scored.positions[index - scored.start].top[0][:1], reply.tokens[index:][:_EXCERPT_TOKENS]
    excerpt = Excerpt(**dict(zip(Excerpt.model_fields, map(session.client.decode, parts), strict=True)))
    return ScoredReply(reply=reply, scored=scored.model_copy(update={"excerpts": {index: excerpt}}))
