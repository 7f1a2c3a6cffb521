"""Turns the bytes that came back for one request into its reply."""

from typing import NamedTuple

from specconform._client import events
from specconform._client.curl import curl
from specconform._client.exchange import Exchange
from specconform._engines.wire import Completion, Generation, Wire
from specconform._evidence.traffic import Reply
from specconform._probes import faults


class Parsed(NamedTuple):
    reply: Reply
    completion: Completion | None = None
    status: int | None = None  # of a request that failed: its HTTP status, or the one inside an HTTP 200


def read(wire: Wire, generation: Generation, exchange: Exchange, launched: float) -> Parsed:
    """Raises Interrupted if our own parser is at fault."""
    reply = Reply(
        prompt_id=generation.prompt_id,
        prompt_tokens=len(generation.prompt),
        max_tokens=generation.max_tokens,
        started=round(exchange.started - launched, 6),
        seconds=round(exchange.ended - exchange.started, 6),
    )
    if exchange.hung_up:
        return Parsed(reply)
    received: list[events.Event] = []
    try:
        received = events.messages(exchange, generation.stream)
        completion = wire.completion(generation, received)
        fields = {
            "tokens": () if generation.stream else completion.tokens,
            "count": completion.count,
            "finish": completion.finish,
            "drafts": completion.drafts,
        }
        if generation.stream and (arrivals := completion.arrivals):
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
        if violation := received and wire.violation(generation, [message for _, message in received]):
            malformed = f"the reply is not in the engine's format ({violation})"
            return Parsed(reply.model_copy(update={"error": malformed}))
        raise faults.parser_bug(error, curl(wire.request(generation))) from error
