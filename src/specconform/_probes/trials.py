"""Sends requests of a named kind, and keeps them whole."""

from collections.abc import Sequence
from dataclasses import dataclass

from specconform._checks.judgement import shortened
from specconform._client.curl import curl
from specconform._engines.wire import Completion, Generation
from specconform._evidence.trials import Answer, Asked, Trial, Value
from specconform._probes.scoring import best_few
from specconform._probes.session import Interrupted, Session


@dataclass
class Trials:
    session: Session
    tolerant: bool = False  # note a request that is refused or fails, and go on
    done: tuple[Trial, ...] = ()

    def send(self, kind: str, generations: Sequence[Generation], concurrency: int = 1) -> Trial:
        sent = self.session.attempt(generations, concurrency)
        if sent.fault and not (self.tolerant and sent.fault.kind in ("request", "error")):
            raise Interrupted(sent.fault)
        completions = iter(sent.completions)
        answers = [
            self._answer(generation, next(completions) if reply.finish else None)
            for generation, reply in zip(generations, sent.traffic.replies, strict=True)
        ]
        if len(answers) == 1 and sent.cached is not None:
            answers[0] = answers[0].model_copy(update={"cached": sent.cached})
        trial = Trial(kind=kind, traffic=sent.traffic, answers=tuple(answers), rejection=sent.fault)
        self.done += (trial,)
        return trial

    def repeat(self, trial: Trial) -> Trial:
        return self.send(trial.kind, [generation_of(a.asked) for a in trial.answers], trial.traffic.concurrency)

    def _answer(self, generation: Generation, completion: Completion | None) -> Answer:
        asked = Asked(**{name: getattr(generation, name) for name in Asked.model_fields})
        command = shortened(curl(self.session.wire.request(generation)))
        if completion is None:
            return Answer(asked=asked, command=command)
        tops = (*completion.tops, *[{}] * len(completion.logprobs))
        return Answer(
            asked=asked,
            command=command,
            tokens=completion.tokens,
            count=completion.count,
            finish=completion.finish,
            values=tuple(
                Value(logprob=own, top=best_few(top)) for own, top in zip(completion.logprobs, tops, strict=False)
            ),
            cached=completion.cached,
        )


def generation_of(asked: Asked) -> Generation:
    return Generation(**dict(asked))
