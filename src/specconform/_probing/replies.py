"""Turns the bytes that came back for one request into its reply."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from specconform._client import events
from specconform._client.curl import curl
from specconform._client.exchange import Exchange
from specconform._evidence.traffic import GAP_BASE, Reply, total
from specconform._probing import faults, openai_route
from specconform.engines.client import Completion, CompletionRequest, EngineClient

_SHORTEST_GAP = 1e-6


class Parsed(NamedTuple):
    reply: Reply
    completion: Completion | None = None
    status: int | None = None  # of a request that failed: its HTTP status, or the one inside an HTTP 200


def read(client: EngineClient, request: CompletionRequest, exchange: Exchange, launched: float) -> Parsed:
    """Raises Interrupted if our own parser is at fault."""
    reply = Reply(
        prompt_id=request.prompt_id,
        prompt_tokens=len(request.prompt),
        max_tokens=request.max_tokens,
        started=round(exchange.started - launched, 6),
        seconds=round(exchange.ended - exchange.started, 6),
    )
    if exchange.hung_up:
        return Parsed(reply)
    received: list[events.Event] = []
    try:
        received = events.messages(exchange, request.stream)
        completion = _completion(client, request, received)
        fields = {
            "tokens": () if request.stream else completion.tokens,
            "count": completion.count,
            "finish": completion.finish,
            "drafts": completion.drafts,
            "prompt_tokens": completion.prompt_tokens or reply.prompt_tokens,
        }
        if request.stream and (arrivals := completion.arrivals):
            fields |= {
                "first_token": round(arrivals[0][0] - exchange.started, 6),
                "last_token": round(arrivals[-1][0] - exchange.started, 6),
                "first_count": arrivals[0][1],
                "chunks": len(arrivals),
            }
        return Parsed(Reply.model_validate(dict(reply) | fields), completion)
    except events.BadReply as error:
        return Parsed(reply.model_copy(update={"error": str(error)}), status=error.status)
    except Exception as error:
        check = partial(client.format_error, request) if request.openai is None else client.openai_format_error
        if format_error := received and check([message for _, message in received]):
            malformed = f"the reply is not in the engine's format ({format_error})"
            return Parsed(reply.model_copy(update={"error": malformed}))
        raise faults.parser_bug(error, curl(openai_route.http_request(client, request))) from error


def _completion(client: EngineClient, request: CompletionRequest, received: list[events.Event]) -> Completion:
    """With n > 1, one stream carries the messages of every choice."""
    if request.openai is not None:
        return openai_route.completion(client, received)
    if not request.sampling or request.sampling.choices == 1:
        return client.completion(request, received)
    owned = [(client.choice_of(event[1]), event) for event in received]
    indices = sorted({index for index, _ in owned if index is not None}) or [0]
    choices = [client.completion(request, [event for own, event in owned if own in (index, None)]) for index in indices]
    return replace(
        choices[0],
        count=sum(len(each.tokens) for each in choices),
        drafts=total(each.drafts for each in choices),
        other_choices=tuple(each.tokens for each in choices[1:]),
    )


def gap_counts(stamps: Sequence[Sequence[float]]) -> dict[int, int]:
    """The gaps between each reply's chunks, to the nearest 1%: all of them would outweigh the rest of a run."""
    gaps = np.concatenate([[], *(np.diff(each) for each in stamps)])
    steps = np.round(np.log(np.maximum(gaps, _SHORTEST_GAP)) / math.log(GAP_BASE)).astype(int)
    return dict(zip(*(each.tolist() for each in np.unique(steps, return_counts=True)), strict=True))
