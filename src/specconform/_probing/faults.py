"""Whose fault it is when a probe cannot go on: the engine's, or the run's own."""

import traceback
from pathlib import Path

from specconform._evidence.run import Fault, FaultKind

_ERROR_SHOWN = 300


class Interrupted(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


def blame(status: int | None) -> FaultKind:
    """A request that the server refuses as wrong is our mistake, or the matrix's; "too many" is overload."""
    return "error" if status and 400 <= status < 500 and status != 429 else "request"


def unexpected(error: Exception, what: str) -> Fault:
    """For an exception in our own code, which says nothing against the engine."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{repr(error)[:_ERROR_SHOWN]} at {Path(place.filename).name}, line {place.lineno}"
    message = f"{what} ({cause}); the probe's file in the run folder has the traceback"
    return Fault(kind="error", message=message, traceback="".join(traceback.format_exception(error)))


def parser_bug(error: Exception, request: str) -> Interrupted:
    fault = unexpected(error, "specconform could not read a well-formed reply, which is a bug of its own")
    return Interrupted(fault.model_copy(update={"request": request}))


def lost_while_suspended(seconds: float, what: str) -> Interrupted:
    """A server may drop a client that does not read, so such a failure is not held against it."""
    message = f"the run was suspended for {seconds:.0f} s, and meanwhile {what}; use --resume"
    return Interrupted(Fault(kind="error", message=message))
