"""Calls a user's function on a server, and tells a mistake in that function from a fault of the server."""

import json
import os
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from specconform._base.errors import SetupError
from specconform._evidence.run import Fault
from specconform._evidence.traffic import Stored
from specconform._probing import faults
from specconform._probing.faults import Interrupted
from specconform._probing.job import PairedFunction, Step
from specconform._probing.server import Server, connect
from specconform._probing.session import Session

T = TypeVar("T")


@dataclass(frozen=True)
class Pair(Generic[T]):
    """What one function returned on each arm."""

    speculative: T
    baseline: T


class UserData(Stored):
    data: Any = None


def call(function: Callable[[Server], object], name: str, server_id: str, session: Session) -> Any:
    """Returns the function's value as it will be read back from JSON."""
    import openai

    try:
        with session.serving(), connect(server_id, session) as server:
            returned = function(server)
    except openai.APIError as error:
        failed = f"a request of {name} failed: {error}"
        if isinstance(error, openai.APITimeoutError):
            raise Interrupted(session.health.hung(failed)) from error
        kind = faults.blame(getattr(error, "status_code", None))
        raise Interrupted(session.health.death(wait=kind != "error") or session.health.fault(kind, failed)) from error
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # pytest.skip and sys.exit must not end the recording of other checks
        raise Interrupted(session.health.death() or Fault(kind="error", message=mistake(name, error))) from error
    if death := session.health.death():  # the function may have caught the error
        raise Interrupted(death)
    mask = session.health.log._redactor.data  # the run folder's own masking spares keys, and fields such as "id"
    try:
        return json.loads(json.dumps(returned), object_pairs_hook=lambda pairs: dict(mask(pairs)))
    except (TypeError, ValueError, RecursionError) as error:
        raise SetupError(f"{name} must return plain data, such as text, numbers, lists and dicts: {error}") from error


def lacks_data(name: str, pair: Pair[Any]) -> str | None:
    """A forgotten `return` makes the arms equal, and so does a thinking model that never reaches its answer."""
    empty = pair.speculative is None and pair.baseline is None
    return f"{name} returned None on both arms, so there is nothing to compare" if empty else None


def mistake(name: str, error: BaseException) -> str:
    """Names the first line outside this package, which is the user's own."""
    ours = str(Path(__file__).parents[1]) + os.sep
    theirs = next(
        (each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(ours)), None
    )
    return f"{name} raised {error!r}" + (f" at {theirs.filename}, line {theirs.lineno}" if theirs else "")


def step_of(paired: PairedFunction, server_id: str) -> Step:
    def run(session: Session) -> Iterator[UserData]:
        yield UserData(data=call(paired.function, paired.function.__name__, server_id, session))

    return Step(paired.name, run, covers=(paired.digest, paired.code_digest))
