"""Makes replies end in every way at every offset of an accepted run. The baseline repeats the requests.

No verdict here depends on which tokens the model picks, so most requests are sent together.
"""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence

from specconform._base.errors import SetupError
from specconform._client.control import ControlError
from specconform._client.curl import curl
from specconform._evidence.traffic import SpecDecodeCounts, total
from specconform._probing import encoding
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import copy_prompts
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks.stopping import search as endings
from specconform.checks.stopping.evidence import Ending, Endings, Place, StopAttempt, StopAttempts, StopRequest
from specconform.checks.stopping.judge import faults_in, is_plainly_right, size_of
from specconform.checks.stopping.search import Script
from specconform.checks.stopping.sender import Refused, Sender
from specconform.checks.stopping.settings import PROMPT_SALT, RUNS_SWEPT, SEARCH_EXAMPLES, StoppingSettings
from specconform.engines.client import CompletionRequest, Counters

_FEWEST_WORDS = 20
# Engines refuse a prompt that leaves less room than this and a draft.
_KEPT_BACK = 6
_FILLER = " The sky is clear today."
_ORDINARY = (
    "Explain why the sky is blue.",
    "Give me some tips for a job interview.",
    "Write a Python function that sorts a list.",
    "Count from 1 to 50.",
)
_REQUESTS_TO_SHRINK = 40
_COSTLY_SECONDS = 10
_ALONE_EVERY = 8  # one more than the sweep has ways to end, so that each way gets its turn
_REPEATED_ALONE = 3  # for each kind of fault


def _request(ask: StopRequest, scripts: Mapping[Place, tuple[int, ...]]) -> CompletionRequest:
    return CompletionRequest(ask.place, scripts[ask.place][: ask.start], ask.limit, stream=ask.stream, stop=ask.stop)


def _ordinary_prompts(session: Session) -> Iterator[tuple[int, ...]]:
    client = session.client
    for text in _ORDINARY:
        messages = [{"role": "user", "content": text}]
        yield tuple(client.encode_chat(messages, ()) if session.chat else client.encode_text(text))


class _Recorder:
    def __init__(self, session: Session, job: Job) -> None:
        self._session, self._job, self._context = session, job, session.settings.context
        self._sender = Sender(session)
        self._run = job.case.k + 1
        self._scripts: dict[Place, tuple[int, ...]] = {}
        self._attempts: dict[StopRequest, StopAttempt] = {}
        self._end_token: int | None = None
        self._left_out: list[str] = []
        self._drafts: dict[Place, SpecDecodeCounts] = {}

    def record(self) -> Iterator[StopAttempts]:
        runs = self._job.sizes.of(RUNS_SWEPT)
        script = self._script(max(_FEWEST_WORDS, max(runs, 2) * self._run + _KEPT_BACK + 4))
        with self._counting("short"):
            self._sweep_and_search(script, list(endings.sweep(script, runs)))
        yield self._evidence()
        if self._job.case.settings(StoppingSettings).context_edge:
            with self._counting("edge"):
                self._at_the_edge(script)
        else:
            self._left_out.append("the context edge, as the matrix asks")
        yield self._evidence()

    @contextlib.contextmanager
    def _counting(self, place: Place) -> Iterator[None]:
        """Once for all its requests, which are so short that reading the counters would take as long."""
        before = self._session.counters.read()
        yield
        if drafts := self._session.counters.drafts_since(before):
            self._drafts[place] = drafts

    def _evidence(self) -> StopAttempts:
        return StopAttempts(
            scripts=self._scripts,
            end_token=self._end_token,
            attempts=tuple(self._attempts.values()),
            left_out=tuple(self._left_out),
            drafts=self._drafts,
        )

    def _try(self, ask: StopRequest) -> Ending:
        if ask not in self._attempts:
            self._session.progress.detail = f"request {len(self._attempts) + 1}"
            self._keep(ask, self._sender.ending(_request(ask, self._scripts)))
        return self._attempts[ask].ending

    def _keep(self, ask: StopRequest, ending: Ending, *, batched: bool = False) -> None:
        command = curl(self._session.client.request(_request(ask, self._scripts)))
        self._attempts[ask] = StopAttempt(ask=ask, command=command, ending=ending, batched=batched)

    def _kinds(self, ask: StopRequest, ending: Ending) -> set[str]:
        return set(faults_in(ask, ending, self._end_token))

    def _sweep_and_search(self, script: Script, swept: list[StopRequest]) -> None:
        examples, seed = self._job.sizes.of(SEARCH_EXAMPLES), self._job.sampler.seed
        for ask in swept[::_ALONE_EVERY]:
            self._try(ask)
        drawn = endings.drawn(script, examples, seed)
        self._try_together([ask for ask in dict.fromkeys([*swept, *drawn]) if ask not in self._attempts])
        if any(self._kinds(ask, self._try(ask)) for ask in drawn):
            self._shrink(script, examples, seed)
        self._repeat_alone()

    def _try_together(self, asks: list[StopRequest]) -> None:
        """An engine may draft less in a batch, or not at all. Then they are sent one at a time."""
        if asks and self._session.client._shape != "adaptive":
            requests, counters = [_request(ask, self._scripts) for ask in asks], self._session.counters
            before = counters.read()
            ended = self._sender.together(requests, self._job)
            drafts = counters.drafts_since(before) or total(each.drafts for each in ended.values())
            for ask, request in zip(asks, requests, strict=True):
                if (drafts and drafts.accepted) or self._kinds(ask, ended[request]):
                    self._keep(ask, ended[request], batched=True)
        for ask in asks:
            self._try(ask)

    def _repeat_alone(self) -> None:
        """So that a report's command shows the fault. One that shows only in a batch stands as it was seen."""
        by_kind: dict[str, list[StopAttempt]] = {}
        for attempt in sorted(self._attempts.values(), key=size_of):
            for kind in self._kinds(attempt.ask, attempt.ending):
                by_kind.setdefault(kind, []).append(attempt)
        for attempt in (each for smallest in by_kind.values() for each in smallest[:_REPEATED_ALONE] if each.batched):
            alone = self._sender.ending(_request(attempt.ask, self._scripts))
            if self._kinds(attempt.ask, alone) >= self._kinds(attempt.ask, attempt.ending):
                self._keep(attempt.ask, alone)

    def _script(self, length: int) -> Script:
        words = copy_prompts.words(self._job, PROMPT_SALT, length)
        before = self._session.counters.read()
        script, lacks = self._recited(words) or self._cycled(words), "a chat model that will repeat a list of words"
        if self._accepted_since(before) == 0 and (ordinary := self._best_drafted(length)):
            self._attempts.clear()
            script, lacks = self._as_script(ordinary, self._read_on(ordinary, length)), "a drafter that can copy words"
        if len(script.pieces) == len(script.tokens):
            self._left_out.append(f"the end token, which needs {lacks}")
        return script

    def _accepted_since(self, before: Counters) -> int | None:
        own = (each.ending.drafts for each in self._attempts.values())
        drafts = self._session.counters.drafts_since(before) or total(own)
        return drafts.accepted if drafts else None

    def _best_drafted(self, length: int) -> tuple[int, ...] | None:
        """A trained head may be unable to copy random words. Of some ordinary prompts, the one that suits it best."""
        session, accepted = self._session, {}
        for prompt in _ordinary_prompts(session):
            sent = session.send([CompletionRequest("ordinary", prompt, length)], 1)
            if (drafts := sent.traffic.drafts) and drafts.accepted and sent.completions[0].finish == "length":
                accepted[prompt] = drafts.accepted
        return max(accepted, key=accepted.__getitem__, default=None)

    def _recited(self, words: list[str]) -> Script | None:
        if not (turn := self._last_turn(words)):
            return None
        prompt, closing = turn
        ending = self._read_on(prompt, len(words))
        piece = self._sender.piece(closing)
        if closing in ending.tokens and not (piece and piece in ending.text):
            self._end_token = closing
        script = self._as_script(prompt, ending)
        if len(script.tokens) >= len(words) - 1:
            return script
        self._attempts.clear()
        return None

    def _cycled(self, words: list[str]) -> Script:
        prompt = tuple(self._session.client.encode_text(copy_prompts.cycle(words)))
        ending = self._read_on(prompt, len(words))
        if not ending.tokens:
            raise SetupError("the model says nothing after a cycle of words, so there is no reply to end")
        return self._as_script(prompt, ending)

    def _as_script(self, prompt: tuple[int, ...], ending: Ending) -> Script:
        tokens = ending.tokens
        if self._end_token is not None and self._end_token in tokens:
            tokens = tokens[: tokens.index(self._end_token) + 1]  # a faulty server may have gone on
        ended = tokens[-1:] == (self._end_token,) or ending.finish == "stop"
        return Script("short", prompt, tokens, ending.pieces[: len(tokens) - ended], self._run)

    def _last_turn(self, words: list[str]) -> tuple[tuple[int, ...], int] | None:
        """A chat that breaks off in its last answer, past any reasoning, and the token that closes an answer."""
        if not self._session.chat:
            return None
        whole = copy_prompts.conversation(" ".join(words), times=3)
        cut = [*whole[:-2], whole[-2] | {"content": words[0]}, whole[-1]]
        try:
            longer, shorter = (self._session.client.encode_chat(messages, ()) for messages in (whole, cut))
        except ControlError as error:
            if error.status is None:
                raise
            return None
        start = shared_prefix(longer, shorter)
        return (tuple(shorter[:start]), shorter[start]) if start < len(shorter) else None

    def _read_on(self, prompt: tuple[int, ...], length: int) -> Ending:
        limit = length + 2 * self._run
        if problem := encoding.misfit(self._context, len(prompt), limit + self._run):
            raise SetupError(problem)
        self._scripts["short"] = prompt
        ending = self._try(StopRequest(place="short", start=len(prompt), limit=limit))
        self._scripts["short"] += ending.tokens
        return ending

    def _shrink(self, script: Script, examples: int, seed: int) -> None:
        most = len(self._attempts) + _REQUESTS_TO_SHRINK
        # Hypothesis would take an exception for a fault to shrink, and go on sending to a dead server.
        broken: list[Exception] = []

        def kinds_of(ask: StopRequest) -> set[str]:
            if ask not in self._attempts and (broken or len(self._attempts) >= most):
                return set()
            try:
                return self._kinds(ask, self._try(ask))
            except (Interrupted, ControlError) as error:
                broken.append(error)
                return set()

        endings.search(script, kinds_of, examples, seed)
        if broken:
            raise broken[0]

    def _at_the_edge(self, short: Script) -> None:
        """Each prompt is the one before and one more token, so a prefix cache fills the context only once."""
        most_room = _KEPT_BACK + 2 * self._run
        once, twice = (self._session.client.encode_text(_FILLER * times) for times in (1, 2))
        script = short.padded(twice[len(once) :], self._context - most_room)
        self._scripts["edge"] = script.prompt + script.tokens
        try:
            start = time.perf_counter()
            over = self._furthest_limit(script, most_room) - most_room
            filling = time.perf_counter() - start
            for skip in range(1, min(self._run + 1, len(script.tokens))):
                # The last starts a whole run later than the first, so its offset is spare for a stop string.
                stop = script.piece(most_room + min(over, 0) - 1) if skip == self._run else ""
                start = time.perf_counter()
                self._try(script.ask(most_room - skip + over, stop, skip=skip, stream=skip % 2 == 0))
                if skip == 1 and time.perf_counter() - start > max(filling / 2, _COSTLY_SECONDS):
                    self._left_out.append("all but two offsets of the context edge, as each prompt is computed anew")
                    return
        except Refused as refusal:
            self._left_out.append(f"the context edge, where the server refuses: {refusal}")

    def _furthest_limit(self, script: Script, room: int) -> int:
        """Some engines take a limit beyond their context, some one that just fits, and some keep room for a draft."""
        *limits, nearest = room + self._run, *range(room, room - self._run - 3, -1)
        for limit in limits:
            try:
                self._try(script.ask(limit))
            except Refused:
                continue
            return limit
        self._try(script.ask(nearest))
        return nearest


def record(session: Session, job: Job) -> Iterator[StopAttempts]:
    return _Recorder(session, job).record()


def repeat(session: Session, earlier: Sequence[tuple[Job, StopAttempts]]) -> Iterator[Endings]:
    sender = Sender(session)
    asked = [(each, _request(each.ask, tried.scripts)) for _, tried in earlier for each in tried.attempts]
    ended = sender.together((request for attempt, request in asked if attempt.batched), earlier[0][0])
    # Filling the context is the larger part of the cost, and is needed only to judge an ending that is in doubt.
    at_edge = ((each, tried) for _, tried in earlier for each in tried.attempts if each.ask.place == "edge")
    in_doubt = not all(is_plainly_right(each, tried.end_token) for each, tried in at_edge)
    alone = [
        request for attempt, request in asked if request not in ended and (in_doubt or request.prompt_id != "edge")
    ]
    # Every case's long prompts come last, so that no short one pushes them out of the cache.
    for number, request in enumerate(sorted(alone, key=lambda each: each.prompt_id == "edge"), start=1):
        session.progress.detail = f"request {number} of {len(alone)}"
        ended[request] = sender.ending(request)
    yield Endings(
        by_case={
            job.case.id: tuple(ended.get(_request(each.ask, tried.scripts)) for each in tried.attempts)
            for job, tried in earlier
        }
    )
