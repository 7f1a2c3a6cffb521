"""Fetches one file over HTTP, resuming where a connection drops."""

import time
from pathlib import Path

from specconform._base.folders import Progress

ATTEMPTS = 3
PAUSE_SECONDS = 1.0
STALL_SECONDS = 30.0
PROGRESS_SECONDS = 3.0
MAX_BYTES = 1024**3


class DownloadError(Exception):
    """Says why, without the address: a mirror's may hold a password."""


def download(url: str, target: Path, what: str, progress: Progress) -> None:
    import httpx

    target.touch()
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _continue(url, target, what, progress)
            return
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            problem, passing = f"the server answered HTTP {status}", status == 429 or status >= 500
        except (httpx.HTTPError, httpx.InvalidURL, ImportError, ValueError) as error:  # the last two: a bad proxy
            problem = f"{type(error).__name__}: {error}"
            passing = isinstance(error, httpx.NetworkError | httpx.TimeoutException | httpx.RemoteProtocolError)
        if not passing or attempt == ATTEMPTS:
            raise DownloadError(problem)
        progress(f"downloading {what}: {problem}; trying again")
        time.sleep(PAUSE_SECONDS * attempt)


def _continue(url: str, target: Path, what: str, progress: Progress) -> None:
    import httpx

    done = target.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    timeout = httpx.Timeout(STALL_SECONDS, connect=10.0)
    with httpx.stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response:
        response.raise_for_status()
        if response.status_code != 206:  # the server starts over
            done = 0
        length = response.headers.get("Content-Length", "")
        total = f" of {(done + int(length)) / 1e6:,.0f}" if length.isdecimal() else ""
        shown = time.monotonic()
        with target.open("ab" if done else "wb") as file:
            for chunk in response.iter_bytes():
                done += file.write(chunk)
                if done > MAX_BYTES:
                    raise DownloadError(f"the server sent more than {MAX_BYTES:,} bytes")
                if time.monotonic() - shown >= PROGRESS_SECONDS:
                    progress(f"downloading {what}: {done / 1e6:,.0f}{total} MB")
                    shown = time.monotonic()
