"""Sends requests alone or together, and reads how each reply ended."""

import functools
from collections.abc import Iterable

from specconform._evidence.traffic import SpecDecodeCounts
from specconform._matrix.profiles import BATCH_CONCURRENCY
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks.stopping.evidence import Ending
from specconform.engines.client import Completion, CompletionRequest


class Refused(Interrupted):
    """The server will not take a request so close to the edge of its context."""


class Sender:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.piece = functools.cache(self._piece)
        self.ending = functools.cache(self._alone)

    def _piece(self, token: int) -> str:
        # Some tokenizers drop the space in front of a first token.
        anchor, text = self._anchor
        return self._session.client.decode([anchor, token]).removeprefix(text)

    @functools.cached_property
    def _anchor(self) -> tuple[int, str]:
        token = self._session.client.encode_text("a")[-1]
        return token, self._session.client.decode([token])

    def _alone(self, request: CompletionRequest) -> Ending:
        sent = self._session.attempt([request], 1, counted=False)
        if fault := sent.fault:
            if request.prompt_id != "edge" or fault.kind not in ("error", "request"):
                raise Interrupted(fault)
            if fault.kind == "error":
                raise Refused(fault)
            return Ending(error=sent.traffic.replies[0].error, drafts=sent.traffic.drafts)
        return self._ending(sent.completions[0], sent.traffic.drafts)

    def together(self, requests: Iterable[CompletionRequest], job: Job) -> dict[CompletionRequest, Ending]:
        if not (distinct := list(dict.fromkeys(requests))):
            return {}
        replies = self._session.send(distinct, job.sizes.of(BATCH_CONCURRENCY), counted=False).completions
        return {request: self._ending(reply, reply.drafts) for request, reply in zip(distinct, replies, strict=True)}

    def _ending(self, reply: Completion, drafts: SpecDecodeCounts | None) -> Ending:
        pieces = tuple(map(self.piece, reply.tokens))
        return Ending(
            tokens=reply.tokens, pieces=pieces, text=reply.text, count=reply.count, finish=reply.finish, drafts=drafts
        )
