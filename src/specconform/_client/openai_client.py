"""The `openai` client, set up so that it hides nothing."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from specconform._client.exchange import Endpoint

if TYPE_CHECKING:
    import openai

_HEAD_BYTES = 2**16


def blocking(endpoint: Endpoint) -> "openai.OpenAI":
    import openai

    return openai.OpenAI(**_options(endpoint), http_client=openai.DefaultHttpxClient(trust_env=False))


def asynchronous(endpoint: Endpoint) -> "openai.AsyncOpenAI":
    import openai

    return openai.AsyncOpenAI(**_options(endpoint), http_client=openai.DefaultAsyncHttpxClient(trust_env=False))


async def post(client: "openai.AsyncOpenAI", path: str, body: dict[str, Any], *, stream: bool) -> Any:
    """For a route that the client has no method for, or not in every version. There is no timeout."""
    import openai

    return await client.post(
        path.removeprefix("/v1"),
        body=body,
        cast_to=openai.BaseModel,
        options={"timeout": None},
        stream=stream,
        stream_cls=openai.AsyncStream[openai.BaseModel],
    )


def keep_head(response: Any) -> bytearray:
    """Fills with the start of a stream as it is read. The client drops all that is not a `data:` line."""
    head, read = bytearray(), response.aiter_bytes

    async def copying() -> AsyncIterator[bytes]:
        async for data in read():
            head.extend(data[: _HEAD_BYTES - len(head)])
            yield data

    response.aiter_bytes = copying
    return head


def _options(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "base_url": f"{endpoint.url}/v1",
        "api_key": endpoint.api_key or "none",
        "timeout": endpoint.request_seconds,
        "max_retries": 0,  # a retry would hide the fault that a test is looking for
        "default_headers": {"Connection": "close"},  # servers drop idle connections without notice
    }
