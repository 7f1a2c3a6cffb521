"""Untimed requests: health, settings, counters, tokenizing."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import httpx

from specconform._base import clock
from specconform._client import events

PrometheusMetrics = dict[str, list[tuple[dict[str, str], float]]]

T = TypeVar("T")

_MAX_PAGE_BYTES = 2**27
_STATUS_SECONDS = 5


class ControlError(Exception):
    """A control request got no usable answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def authorization(api_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


class ControlClient:
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self._timeout = timeout
        self._http = httpx.Client(
            base_url=url,
            # Servers drop idle connections without notice, and httpx may close one that another thread has just taken.
            headers=authorization(api_key) | {"Connection": "close"},
            timeout=timeout,
            trust_env=False,  # a proxy from the environment cannot reach loopback
        )

    def close(self) -> None:
        self._http.close()

    def status(self, path: str) -> int | None:
        def ask(seconds: float) -> int:
            with self._http.stream("GET", path, timeout=seconds) as response:
                return response.status_code

        try:
            return _within(_STATUS_SECONDS, ask)
        except httpx.HTTPError:
            return None

    def text(self, path: str) -> str:
        return self._request(path, None)

    def json(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """GET, or POST if there is a body."""
        page = self._request(path, body)
        try:
            answer = json.loads(page)
        except (ValueError, RecursionError) as error:
            raise ControlError(f"{path} did not answer in JSON: {page[:200]!r}") from error
        said = events.error_in(answer) if isinstance(answer, dict) else None
        if said and (failure := events.error_inside(said)).status:
            raise ControlError(f"{path} answered with {failure}", failure.status)
        return answer

    def post(self, path: str, body: dict[str, Any], seconds: float) -> None:
        """For a call that may be slow, and whose status says all."""
        self._request(path, body, seconds)

    def _request(self, path: str, body: dict[str, Any] | None, timeout: float | None = None) -> str:
        def ask(seconds: float) -> tuple[int, str]:
            # httpx's timeout is for each read, so it never ends an answer that keeps coming.
            deadline, received = clock.now() + seconds, bytearray()
            with self._http.stream("GET" if body is None else "POST", path, json=body, timeout=seconds) as response:
                for data in response.iter_bytes():
                    received += data
                    if len(received) > _MAX_PAGE_BYTES or clock.now() > deadline:
                        raise ControlError(f"the answer to {path} did not end (timeouts.stall)")
            return response.status_code, received.decode(errors="replace")

        try:
            status, page = _within(timeout or self._timeout, ask)
        except httpx.HTTPError as error:
            raise ControlError(f"{path} got no answer: {error or type(error).__name__}") from error
        if status != httpx.codes.OK:
            raise ControlError(f"{path} answered {status}: {page[:300]}", status)
        return page


def _within(seconds: float, ask: Callable[[float], T]) -> T:
    """A socket's timeout runs on while we are suspended, and so does the server's. These requests can be repeated."""
    deadline = clock.now() + seconds
    while True:
        suspended = clock.suspended()
        try:
            return ask(seconds)
        except httpx.TransportError:
            if clock.suspended() == suspended or (seconds := deadline - clock.now()) <= 0:
                raise


def parse_metrics(text: str, names: tuple[str, ...]) -> PrometheusMetrics:
    """The labels and value of each sample of these Prometheus metrics. One that is absent has no entry."""
    from prometheus_client.parser import text_string_to_metric_families

    # Most of a page is histograms, and the parser is slow.
    wanted = "\n".join(line for line in text.splitlines() if line.startswith(names))
    found: PrometheusMetrics = defaultdict(list)
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            if sample.name in names:
                found[sample.name].append((sample.labels, sample.value))
    return dict(found)
