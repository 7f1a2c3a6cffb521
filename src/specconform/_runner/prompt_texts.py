"""Requests go out as token ids, and only a running server can turn those into the text that a bug report shows."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from specconform._client import curl
from specconform._client.control import ControlError
from specconform._client.exchange import HttpRequest
from specconform._evidence.batches import BatchReply
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Recording
from specconform._evidence.traffic import Reply, Stored
from specconform._probing.session import Session
from specconform.checks._shared.spec import all_checks

_END_TOKENS = 100  # of a long prompt, only this many at each end are kept


def key_of(tokens: Sequence[int]) -> str:
    return hashlib.sha256(repr(list(tokens)).encode()).hexdigest()[:12]


def prompt_of(request: HttpRequest) -> tuple[str, Sequence[int]] | None:
    """The key that holds a request's token ids, and those ids."""
    lists = [(key, value) for key, value in request.body.items() if isinstance(value, list | tuple)]
    return next(((key, value) for key, value in lists if value and all(type(each) is int for each in value)), None)


def decode(session: Session, recording: Recording[Any]) -> dict[str, str]:
    """The text of each prompt that the recording has a command for."""
    texts: dict[str, str] = {}
    # No verdict depends on it, so a server that cannot answer is left to the next probe.
    with contextlib.suppress(ControlError, LookupError, TypeError, ValueError):
        for tokens in dict.fromkeys(_prompts_in(recording)) if session.health.usable else ():
            if (over := len(tokens) - 2 * _END_TOKENS) > 0:
                head, tail = map(session.client.decode, (tokens[:_END_TOKENS], tokens[-_END_TOKENS:]))
                texts[key_of(tokens)] = f"{head} [... {over:,} tokens ...] {tail}"
            else:
                texts[key_of(tokens)] = session.client.decode(tokens)
    return texts


def decode_after_crashes(session: Session, folder: RunFolder, baseline_id: str) -> None:
    """A server that a request has killed cannot decode it, but its baseline has the same vocabulary."""
    for server in (each for each in folder.servers() if each.baseline == baseline_id):
        for name in (name for name in server.seconds if name in all_checks()):
            outline = folder.recording(server.id, name, Stored)
            if outline and outline.fault and outline.fault.request and not outline.prompt_texts:
                recording = folder.recording(server.id, name, all_checks()[name].evidence)
                if recording and (texts := decode(session, Recording(fault=recording.fault))):
                    folder.write_recording(server.id, name, recording.model_copy(update={"prompt_texts": texts}))


def _prompts_in(value: object) -> Iterator[tuple[int, ...]]:
    if isinstance(value, BatchReply):
        yield value.asked.prompt
    elif isinstance(value, str):
        if (request := curl.parse(value)) and (prompt := prompt_of(request)):
            yield tuple(prompt[1])
    elif isinstance(value, Stored | dict) and not isinstance(value, Reply):
        yield from _prompts_in(list((value if isinstance(value, dict) else vars(value)).values()))
    elif isinstance(value, list | tuple):
        for item in (item for item in value if not isinstance(item, int | float)):
            yield from _prompts_in(item)
