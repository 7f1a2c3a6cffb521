"""Where the stopping probe makes replies end: a sweep over every offset, and a search of the combinations."""

import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from specconform._base import folders
from specconform.checks.stopping.evidence import Place, StopRequest

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_MOST_STOPS = 3  # the OpenAI API takes four
_LONGEST_STOP = 12


@dataclass(frozen=True)
class Script:
    """A prompt, and what the model says after it. Moving some of that into the prompt shifts every accepted run."""

    place: Place
    prompt: tuple[int, ...]
    tokens: tuple[int, ...]
    pieces: tuple[str, ...]  # the text of `tokens`, less the end token
    run: int  # the tokens that a step yields when every draft is accepted

    def ask(self, limit: int, *stop: str, skip: int = 0, stream: bool = False) -> StopRequest:
        usable = tuple(dict.fromkeys(text for text in stop if text and text.isascii()))
        return StopRequest(place=self.place, start=len(self.prompt) + skip, limit=limit, stop=usable, stream=stream)

    def piece(self, position: int) -> str:
        return self.pieces[position - 1] if position <= len(self.pieces) else ""

    def padded(self, filler: list[int], length: int) -> "Script":
        """With a prompt of this length. The filler goes behind the first token, which may be the start token."""
        missing = length - len(self.prompt)
        padding = (filler * (missing // len(filler) + 1))[:missing]
        return replace(self, place="edge", prompt=(self.prompt[0], *padding, *self.prompt[1:]))


def sweep(script: Script, runs: int) -> Iterator[StopRequest]:
    """Each way to end, at each offset. The prompt yields the first token, so the first run starts at the second."""
    for at in range(2, 2 + runs * script.run):
        before, here, after = (script.piece(position) for position in (at - 1, at, at + 1))
        beyond = at + script.run  # a limit that leaves the run whole
        yield script.ask(at)
        yield script.ask(at, stream=True)
        yield script.ask(beyond, here)
        yield script.ask(at + 1, here)
        yield script.ask(beyond, after, before[-2:] + here[:3], stream=True)
        if len(script.pieces) < len(script.tokens) >= at:
            skip = len(script.tokens) - at
            yield script.ask(beyond, skip=skip)
            yield script.ask(at + 1, skip=skip, stream=True)


def drawn(script: Script, examples: int, seed: int) -> list[StopRequest]:
    """What `search` tries for as long as it meets no fault."""
    asks: list[StopRequest] = []

    def note(ask: StopRequest) -> set[str]:
        asks.append(ask)
        return set()

    search(script, note, examples, seed)
    return list(dict.fromkeys(asks))


def search(script: Script, kinds_of: Callable[[StopRequest], set[str]], examples: int, seed: int) -> None:
    """Has Hypothesis try combinations, and shrink one of each kind of fault. `kinds_of` must remember its answers."""
    import hypothesis

    phases = (hypothesis.Phase.generate, hypothesis.Phase.shrink)
    quiet = hypothesis.Verbosity.quiet
    settings = hypothesis.settings(max_examples=examples, database=None, deadline=None, phases=phases, verbosity=quiet)

    def shows_more_than(known: set[str], ask: StopRequest) -> bool:
        return not kinds_of(ask) <= known

    shrunk: set[str] = set()
    with _hypothesis_files_in_the_cache(), contextlib.suppress(hypothesis.errors.NoSuchExample):
        while True:
            condition = partial(shows_more_than, shrunk)
            shrunk |= kinds_of(hypothesis.find(_asks(script), condition, settings=settings, random=random.Random(seed)))


def _asks(script: Script) -> "SearchStrategy[StopRequest]":
    from hypothesis import strategies as st

    @st.composite
    def asks(draw: st.DrawFn) -> StopRequest:
        skip = draw(st.integers(0, len(script.tokens) - 1))
        limit = draw(st.integers(1, len(script.tokens) - skip + script.run))
        text = "".join(script.pieces[skip : skip + limit + 1])
        spans = st.tuples(st.integers(0, len(text)), st.integers(1, _LONGEST_STOP))
        stops = [text[start : start + length] for start, length in draw(st.lists(spans, max_size=_MOST_STOPS))]
        return script.ask(limit, *stops, skip=skip, stream=draw(st.booleans()))

    return asks()


@contextlib.contextmanager
def _hypothesis_files_in_the_cache() -> Iterator[None]:
    """Even without a database it would leave a folder wherever the run was started."""
    from hypothesis.configuration import set_hypothesis_home_dir

    set_hypothesis_home_dir(folders.cache("hypothesis"))
    try:
        yield
    finally:
        set_hypothesis_home_dir(None)
