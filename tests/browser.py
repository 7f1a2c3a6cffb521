"""Opens an HTML file in the Chromium on PATH, cut off from the network."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# Routing sees the page's requests only. This also stops the browser's own, and a page's preconnects.
NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND"
SCREEN = {"width": 1400, "height": 900}


@dataclass
class Visit:
    page: Any  # Playwright's
    requests: list[str] = field(default_factory=list)  # for anything but the file itself; all were blocked
    errors: list[str] = field(default_factory=list)  # uncaught exceptions and console errors, policy violations too


@contextmanager
def open_html(path):
    """Yield a `Visit` of the file, or skip the test where there is no browser. Visits cannot be nested."""
    chromium = next(filter(None, map(shutil.which, NAMES)), None)
    if chromium is None:
        pytest.skip(f"no Chromium on PATH (looked for {', '.join(NAMES)})")
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed; it is in the dev extra")
    address = Path(path).resolve().as_uri()

    with (
        api.sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=[NO_LOOKUPS]) as browser,
    ):
        context = browser.new_context(viewport=SCREEN, locale="en-US")
        context.set_default_timeout(90_000)  # other tests share the cores
        visit = Visit(context.new_page())

        def filter_request(route):
            url = route.request.url
            if url == address or url.startswith(("data:", "blob:")):
                route.continue_()
            else:
                visit.requests.append(url)
                route.abort()

        def note_message(message):
            if message.type == "error":
                visit.errors.append(message.text)

        context.route(lambda url: True, filter_request)
        visit.page.on("websocket", lambda socket: visit.requests.append(socket.url))
        visit.page.on("pageerror", lambda error: visit.errors.append(str(error)))
        visit.page.on("console", note_message)
        visit.page.goto(address)
        yield visit
