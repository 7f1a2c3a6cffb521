"""Untimed requests: health, settings, counters, tokenizing."""

import json
import time
from collections import defaultdict
from typing import Any

import httpx

from specconform._client import events

Metrics = dict[str, list[tuple[dict[str, str], float]]]

_MAX_PAGE_BYTES = 2**27


class ControlError(Exception):
    """A control request got no usable answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def authorization(api_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


class Control:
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
        try:
            with self._http.stream("GET", path, timeout=5) as response:
                return response.status_code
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

    def _request(self, path: str, body: dict[str, Any] | None) -> str:
        # httpx's timeout is for each read, so it never ends an answer that keeps coming.
        deadline, received = time.monotonic() + self._timeout, bytearray()
        try:
            with self._http.stream("GET" if body is None else "POST", path, json=body) as response:
                for data in response.iter_bytes():
                    received += data
                    if len(received) > _MAX_PAGE_BYTES or time.monotonic() > deadline:
                        raise ControlError(f"the answer to {path} did not end (timeouts.stall)")
        except httpx.HTTPError as error:
            raise ControlError(f"{path} got no answer: {error or type(error).__name__}") from error
        page = received.decode(errors="replace")
        if response.status_code != httpx.codes.OK:
            raise ControlError(f"{path} answered {response.status_code}: {page[:300]}", response.status_code)
        return page


def parse_metrics(text: str, names: tuple[str, ...]) -> Metrics:
    """The labels and value of each sample of these Prometheus metrics. One that is absent has no entry."""
    from prometheus_client.parser import text_string_to_metric_families

    # Most of a page is histograms, and the parser is slow.
    wanted = "\n".join(line for line in text.splitlines() if line.startswith(names))
    found: Metrics = defaultdict(list)
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            if sample.name in names:
                found[sample.name].append((sample.labels, sample.value))
    return dict(found)
