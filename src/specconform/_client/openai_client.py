"""The `openai` client, set up so that it hides nothing."""

from typing import TYPE_CHECKING, Any

from specconform._client.load import Endpoint

if TYPE_CHECKING:
    import openai


def blocking(endpoint: Endpoint) -> "openai.OpenAI":
    import openai

    return openai.OpenAI(**_options(endpoint), http_client=openai.DefaultHttpxClient(trust_env=False))


def asynchronous(endpoint: Endpoint) -> "openai.AsyncOpenAI":
    import openai

    return openai.AsyncOpenAI(**_options(endpoint), http_client=openai.DefaultAsyncHttpxClient(trust_env=False))


def _options(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "base_url": f"{endpoint.url}/v1",
        "api_key": endpoint.api_key or "none",
        "timeout": endpoint.request_seconds,
        "max_retries": 0,  # a retry would hide the fault that a test is looking for
        "default_headers": {"Connection": "close"},  # servers drop idle connections without notice
    }
