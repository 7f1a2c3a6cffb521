"""Makes replies end in every way at every offset of an accepted run. The baseline repeats the requests."""

import contextlib
import functools
import time
from collections.abc import Iterator, Mapping, Sequence

from specconform._base.errors import SetupError
from specconform._client.control import ControlError
from specconform._client.curl import curl
from specconform._evidence.traffic import SpecDecodeCounts
from specconform._probing import encoding
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import copy_prompts
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks.stopping import search as endings
from specconform.checks.stopping.evidence import Ending, Endings, Place, StopAttempt, StopAttempts, StopRequest
from specconform.checks.stopping.judge import faults_in
from specconform.checks.stopping.search import Script
from specconform.checks.stopping.settings import PROMPT_SALT, RUNS_SWEPT, SEARCH_EXAMPLES, StoppingSettings
from specconform.engines.client import CompletionRequest

_FEWEST_WORDS = 20
# Engines refuse a prompt that leaves less room than this and a draft.
_KEPT_BACK = 6
_FILLER = " The sky is clear today."
_REQUESTS_TO_SHRINK = 40
_COSTLY_SECONDS = 10


class _Refused(Interrupted):
    """The server will not take a request so close to the edge of its context."""


class _Sender:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.piece = functools.cache(self._piece)
        self.ending = functools.cache(self._ending)

    def _piece(self, token: int) -> str:
        # Some tokenizers drop the space in front of a first token.
        anchor, text = self._anchor
        return self._session.client.decode([anchor, token]).removeprefix(text)

    @functools.cached_property
    def _anchor(self) -> tuple[int, str]:
        token = self._session.client.encode_text("a")[-1]
        return token, self._session.client.decode([token])

    def _ending(self, request: CompletionRequest) -> Ending:
        sent = self._session.attempt([request], 1, counted=False)
        if fault := sent.fault:
            if request.prompt_id != "edge" or fault.kind not in ("error", "request"):
                raise Interrupted(fault)
            if fault.kind == "error":
                raise _Refused(fault)
            return Ending(error=sent.traffic.replies[0].error, drafts=sent.traffic.drafts)
        (reply,) = sent.completions
        pieces, drafts = tuple(map(self.piece, reply.tokens)), sent.traffic.drafts
        return Ending(
            tokens=reply.tokens, pieces=pieces, text=reply.text, count=reply.count, finish=reply.finish, drafts=drafts
        )


def _request(ask: StopRequest, scripts: Mapping[Place, tuple[int, ...]]) -> CompletionRequest:
    return CompletionRequest(ask.place, scripts[ask.place][: ask.start], ask.limit, stream=ask.stream, stop=ask.stop)


class _Recorder:
    def __init__(self, session: Session, job: Job) -> None:
        self._session, self._job, self._context = session, job, session.settings.context
        self._sender = _Sender(session)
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
            for ask in endings.sweep(script, runs):
                self._try(ask)
            self._search(script)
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
        self._session.progress.detail = f"request {len(self._attempts) + 1}"
        request = _request(ask, self._scripts)
        ending = self._sender.ending(request)
        self._attempts[ask] = StopAttempt(ask=ask, command=curl(self._session.client.request(request)), ending=ending)
        return ending

    def _script(self, length: int) -> Script:
        words = copy_prompts.words(self._job, PROMPT_SALT, length)
        script = self._recited(words) or self._cycled(words)
        if len(script.pieces) == len(script.tokens):
            self._left_out.append("the end token, which needs a chat model that will repeat a list of words")
        return script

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

    def _search(self, script: Script) -> None:
        examples = self._job.sizes.of(SEARCH_EXAMPLES)
        most = len(self._attempts) + examples + _REQUESTS_TO_SHRINK
        # Hypothesis would take an exception for a fault to shrink, and go on sending to a dead server.
        broken: list[Exception] = []

        def kinds_of(ask: StopRequest) -> set[str]:
            if ask not in self._attempts and (broken or len(self._attempts) >= most):
                return set()
            try:
                return set(faults_in(ask, self._try(ask), self._end_token))
            except (Interrupted, ControlError) as error:
                broken.append(error)
                return set()

        endings.search(script, kinds_of, examples, self._job.sampler.seed)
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
        except _Refused as refusal:
            self._left_out.append(f"the context edge, where the server refuses: {refusal}")

    def _furthest_limit(self, script: Script, room: int) -> int:
        """Some engines take a limit beyond their context, some one that just fits, and some keep room for a draft."""
        *limits, nearest = room + self._run, *range(room, room - self._run - 3, -1)
        for limit in limits:
            try:
                self._try(script.ask(limit))
            except _Refused:
                continue
            return limit
        self._try(script.ask(nearest))
        return nearest


def record(session: Session, job: Job) -> Iterator[StopAttempts]:
    return _Recorder(session, job).record()


def repeat(session: Session, earlier: Sequence[tuple[Job, StopAttempts]]) -> Iterator[Endings]:
    sender = _Sender(session)
    asked = [(job.case.id, attempt.ask, tried.scripts) for job, tried in earlier for attempt in tried.attempts]
    by_case: dict[str, list[Ending]] = {job.case.id: [] for job, _ in earlier}
    # Every case's long prompts come last, so that no short one pushes them out of the cache.
    for case, ask, scripts in sorted(asked, key=lambda each: each[1].place == "edge"):
        session.progress.detail = f"request {sum(map(len, by_case.values())) + 1} of {len(asked)}"
        by_case[case].append(sender.ending(_request(ask, scripts)))
    yield Endings(by_case={case: tuple(each) for case, each in by_case.items()})
