"""A running server, as a user's own test or check sees it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from specconform._client import openai_client
from specconform._probing.session import Session

if TYPE_CHECKING:
    import openai


@dataclass(frozen=True)
class Server:
    case: str  # the id of the case, or of the baseline
    url: str
    model: str
    client: "openai.OpenAI"


@contextlib.contextmanager
def connect(server_id: str, session: Session) -> Iterator[Server]:
    with openai_client.blocking(session.endpoint) as client:
        yield Server(server_id, session.endpoint.url, client.models.list().data[0].id, client)
