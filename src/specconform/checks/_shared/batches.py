"""Sends requests of a named kind, and stores the requests and their replies in full."""

from collections.abc import Sequence
from dataclasses import dataclass

from specconform._client.curl import curl
from specconform._evidence.batches import BatchReply, RequestBatch, StoredRequest, TokenLogprobs
from specconform._probing.faults import Interrupted
from specconform._probing.session import Session
from specconform.checks._shared.judgement import shortened
from specconform.checks._shared.scoring import best_few
from specconform.engines.client import Completion, CompletionRequest


@dataclass
class BatchSender:
    session: Session
    tolerant: bool = False  # note a request that is refused or fails, and go on
    done: tuple[RequestBatch, ...] = ()

    def send(self, kind: str, requests: Sequence[CompletionRequest], concurrency: int = 1) -> RequestBatch:
        sent = self.session.attempt(requests, concurrency)
        if sent.fault and not (self.tolerant and sent.fault.kind in ("request", "error")):
            raise Interrupted(sent.fault)
        completions = iter(sent.completions)
        answers = [
            self._answer(request, next(completions) if reply.finish else None)
            for request, reply in zip(requests, sent.traffic.replies, strict=True)
        ]
        if len(answers) == 1 and sent.cached is not None:
            answers[0] = answers[0].model_copy(update={"cached": sent.cached})
        batch = RequestBatch(kind=kind, traffic=sent.traffic, answers=tuple(answers), rejection=sent.fault)
        self.done += (batch,)
        return batch

    def repeat(self, batch: RequestBatch) -> RequestBatch:
        return self.send(batch.kind, [request_of(a.asked) for a in batch.answers], batch.traffic.concurrency)

    def _answer(self, request: CompletionRequest, completion: Completion | None) -> BatchReply:
        asked = StoredRequest(**{name: getattr(request, name) for name in StoredRequest.model_fields})
        command = shortened(curl(self.session.client.request(request)))
        if completion is None:
            return BatchReply(asked=asked, command=command)
        pairs = zip(completion.logprobs, (*completion.tops, *[{}] * len(completion.logprobs)), strict=False)
        return BatchReply(
            asked=asked,
            command=command,
            tokens=completion.tokens,
            count=completion.count,
            finish=completion.finish,
            values=tuple(TokenLogprobs(logprob=own, top=best_few(top)) for own, top in pairs),
            cached=completion.cached,
            other_choices=completion.other_choices,
        )


def request_of(asked: StoredRequest) -> CompletionRequest:
    return CompletionRequest(**dict(asked))
