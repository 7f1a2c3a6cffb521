"""Gets a server's logprobs for given tokens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from specconform._base.errors import SetupError
from specconform._evidence.scores import Position, RenderedPrompt, Scored
from specconform._probing import encoding
from specconform._probing.session import Session
from specconform.checks._shared.regrets import shared_prefix
from specconform.engines.client import Completion, CompletionRequest, Top

_KEPT = 4
_FIRST_STRIDE = 8
# To score a prompt, an engine may hold logits for all its tokens at once, in memory that it has not reserved.
_LONGEST_SCORED_PROMPT = 1536
_SCORING_BYTES, _BYTES_PER_LOGIT = 2**30, 6  # a half-precision logit and its float32 copy
Tokens = tuple[int, ...]


def positions(tokens: Sequence[int], tops: Sequence[Top]) -> tuple[Position, ...]:
    if len(tops) != len(tokens):
        raise SetupError(f"the baseline sent {len(tops)} logprobs for {len(tokens)} tokens")
    return tuple(_position(token, top) for token, top in zip(tokens, tops, strict=True))


def as_written(name: str, completion: Completion) -> Scored:
    return Scored(prompt_id=name, tokens=completion.tokens, positions=positions(completion.tokens, completion.tops))


def best_few(top: Top) -> tuple[tuple[int, float], ...]:
    ranked = sorted(top.items(), key=lambda entry: -entry[1])
    return tuple((option, round(logprob, 5)) for option, logprob in ranked[:_KEPT])


def _position(token: int, top: Top) -> Position:
    if not top:
        return Position(top=(), logprob=0)
    best, own = best_few(top), top.get(token, min(top.values()))
    if any(math.isnan(logprob) for _, logprob in best):
        own = math.nan
    return Position(top=best, logprob=round(own, 5), listed=token in top)


def scorable_length(session: Session, prompt: Sequence[int]) -> int:
    """How much of this prompt the server can give logprobs for."""
    vocabulary = 1 + max(session.highest_token, *prompt)
    longest = min(_LONGEST_SCORED_PROMPT, _SCORING_BYTES // (_BYTES_PER_LOGIT * vocabulary))
    return min(len(prompt), longest) if session.client.teacher_forcing else 0


def reads_off_prompt(session: Session, prompt: Sequence[int]) -> bool:
    return scorable_length(session, prompt) == len(prompt)


def score(session: Session, request: CompletionRequest, before: Tokens, tokens: Tokens) -> tuple[Position, ...]:
    """The server's view of each of `tokens`, after the request's prompt and `before`."""
    if not tokens:
        return ()
    prefix = request.prompt + before
    head, tops = tokens[: max(0, scorable_length(session, prefix + tokens) - len(prefix))], list[Top]()
    if head:
        forced = replace(request, prompt=prefix + head, max_tokens=1, logprobs=False, score_last=len(head))
        tops += session.send([forced], counted=False).completions[0].tops
    return positions(tokens, tops + _follow(session, request, prefix + head, tokens[len(head) :]))


def _follow(session: Session, request: CompletionRequest, prefix: Tokens, tokens: Tokens) -> list[Top]:
    """Let the server decode for as long as it agrees with `tokens`, and put it back on their path when it does not."""
    tops: list[Top] = []
    stride = _FIRST_STRIDE
    while rest := tokens[len(tops) :]:
        here = replace(request, prompt=prefix + tokens[: len(tops)], max_tokens=min(stride, len(rest)))
        went = session.send([here], counted=False).completions[0]
        if not went.tops:
            raise SetupError("the baseline sent no token when asked to score one")
        agreed = shared_prefix(rest, went.tokens)
        tops += went.tops[: min(agreed + 1, len(rest))]
        if agreed < min(len(went.tokens), len(rest)) and not tops[-1]:
            tops[-1] = _top_after(session, replace(request, prompt=prefix + tokens[: len(tops) - 1]))
        stride = 2 * agreed + 2
    return tops


def _top_after(session: Session, request: CompletionRequest) -> Top:
    """A token that is part of a character comes without logprobs, so a whole one is forced; they are not biased."""
    whole = session.client.encode_text("a")[-1]
    tops = session.send([replace(request, max_tokens=1, force=whole)], counted=False).completions[0].tops
    if not tops or not tops[0]:
        raise SetupError("the baseline sent no logprobs for a token that differs")
    return tops[0]


def score_outputs(
    session: Session, prompts: Mapping[str, RenderedPrompt], outputs: Mapping[str, Scored], most_followed: int
) -> dict[str, Scored]:
    """An engine that cannot score a prompt needs a request for each token that it disagrees on, so those are capped."""
    scored: dict[str, Scored] = {}
    for name, output in outputs.items():
        prompt, tokens = prompts[name].tokens, output.tokens
        tokens = tokens if reads_off_prompt(session, prompt + tokens) else tokens[:most_followed]
        if not encoding.misfit(session.settings.context, len(prompt), len(tokens)):
            session.progress.detail = f"scoring output {len(scored) + 1} of {len(outputs)}"
            views = score(session, CompletionRequest(name, prompt, len(tokens), logprobs=True), (), tokens)
            scored[name] = Scored(prompt_id=name, tokens=tokens, positions=views)
    return scored
