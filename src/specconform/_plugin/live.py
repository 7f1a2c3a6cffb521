"""What the `live` fixture gives a user's own test."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from specconform._client import openai_client
from specconform._probes.session import Session

if TYPE_CHECKING:
    import openai


@dataclass(frozen=True)
class LiveServer:
    case: str
    url: str
    model: str
    client: "openai.OpenAI"


def connect(case_id: str, session: Session) -> LiveServer:
    client = openai_client.blocking(session.endpoint)
    return LiveServer(case_id, session.endpoint.url, client.models.list().data[0].id, client)
