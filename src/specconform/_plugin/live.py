"""What the `live` fixture gives a user's own test."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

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
    import openai

    endpoint = session.endpoint
    client = openai.OpenAI(
        base_url=f"{endpoint.url}/v1",
        api_key=endpoint.api_key or "none",
        timeout=endpoint.request_seconds,
        max_retries=0,  # a retry would hide the fault that a test is looking for
        default_headers={} if endpoint.keep_alive else {"Connection": "close"},
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )
    return LiveServer(case_id, endpoint.url, client.models.list().data[0].id, client)
