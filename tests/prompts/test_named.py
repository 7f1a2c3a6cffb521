import ast
import hashlib
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from specconform._base.errors import InputError, SetupError
from specconform._base.folders import bundled
from specconform._prompts import download, load_named, named, named_sets

BODY = "".join(json.dumps({"problem": f"Problem {n}", "level": n % 5 + 1}) + "\n" for n in range(50)).encode()


def get(name, max_chars=900, progress=lambda _: None):
    return load_named(name, seed=0, size=1000, max_chars=max_chars, progress=progress)


class Hub(BaseHTTPRequestHandler):
    """Redirects as the real hub does, then plays the server's script: one act a request, the last one for ever."""

    def do_GET(self):
        server = self.server
        if self.path != "/blob":
            server.paths.append(self.path)
            self.answer(302, b"", Location="/blob")
            return
        act = server.script.pop(0) if len(server.script) > 1 else server.script[0]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        match act:
            case "serve":
                self.answer(206 if start else 200, BODY[start:])
            case "ignore range":
                self.answer(200, BODY)
            case "drop":
                self.answer(200, BODY, sent=500)
            case "other content":
                self.answer(200, BODY[:-1])
            case "stall":
                self.rfile.read()
            case status:
                self.answer(status, b"")

    def answer(self, status, body, sent=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:sent])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    """A loopback mirror of Hugging Face whose MATH-500 is BODY."""
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.script, server.paths, server.starts = ["serve"], [], []
        entry = replace(named.public_sets()["math-level5"], sha256=hashlib.sha256(BODY).hexdigest())
        monkeypatch.setattr(named, "public_sets", lambda: {"math-level5": entry})
        monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
        monkeypatch.setenv("HF_ENDPOINT", f"http://me:secret@127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_public_set_is_fetched_once_at_its_revision_and_filtered(hub):
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(get, ["math-level5"] * 2)
    assert first == second
    assert (first.label, first.model_written) == ("MATH-500 level 5 at 6e4ed1a", False)
    assert {prompt.messages[0]["content"] for prompt in first.prompts} == {f"Problem {n}" for n in range(4, 50, 5)}
    assert hub.paths == ["/datasets/HuggingFaceH4/MATH-500/resolve/6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be/test.jsonl"]


def test_a_download_shows_progress(hub, monkeypatch):
    monkeypatch.setattr(download, "PROGRESS_SECONDS", 0)
    said = []
    get("math-level5", progress=said.append)
    assert said[:2] == ["downloading MATH-500 level 5 (licence: MIT)", "downloading MATH-500 level 5: 0 of 0 MB"]


@pytest.mark.parametrize("last", ["serve", "ignore range"])
def test_a_dropped_download_is_resumed(hub, last):
    hub.script = ["drop", 503, last]
    assert get("math-level5").usable == 10
    assert hub.starts == [0, 500, 500]


@pytest.mark.parametrize(
    ("act", "cause", "requests"),
    [(404, "HTTP 404", 1), (503, "HTTP 503", 3), ("drop", "RemoteProtocolError", 3), ("other content", "SHA-256", 1)],
)
def test_a_failed_download_says_how_to_go_on_and_keeps_nothing(hub, act, cause, requests):
    hub.script = [act]
    with pytest.raises(SetupError, match=rf'(?s){cause}.*test\.jsonl.*path = .*dataset = "bundled-reasoning"') as error:
        get("math-level5")
    assert "secret" not in str(error.value)
    assert len(hub.starts) == requests
    hub.script = ["serve"]
    assert get("math-level5").usable == 10


@pytest.mark.parametrize(
    ("act", "limit", "cause"), [("stall", "STALL_SECONDS", "ReadTimeout"), ("serve", "MAX_BYTES", "sent more than")]
)
def test_a_stalled_or_endless_download_ends(hub, monkeypatch, act, limit, cause):
    hub.script = [act]
    monkeypatch.setattr(download, limit, 0.05)
    with pytest.raises(SetupError, match=cause):
        get("math-level5")


def test_offline_mode_sends_nothing(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(SetupError, match="HF_HUB_OFFLINE is set"):
        get("math-level5")
    assert not hub.paths


def test_an_unwritable_cache_is_a_message(hub, cache_folder):
    cache_folder.write_text("a file where the folder should be")
    with pytest.raises(SetupError, match="Not a directory"):
        get("math-level5")


def test_a_download_that_was_edited_does_not_pass_for_the_public_set(hub, cache_folder):
    get("math-level5")
    next(cache_folder.rglob("test.jsonl")).write_bytes(BODY * 2)
    with pytest.raises(SetupError, match="has changed since it was downloaded"):
        get("math-level5")


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(InputError, match="did you mean 'sharegpt'"):
        get("Share-GPT")


def test_every_public_set_is_pinned():
    public = [name for name, is_bundled in named_sets().items() if not is_bundled]
    assert public == ["sharegpt", "math-level5", "gsm8k", "humaneval", "mt-bench", "spec-bench", "bfcl"]
    for entry in named.public_sets().values():
        assert re.fullmatch(r"https://.+/[0-9a-f]{40}/.+", entry.address)
        assert re.fullmatch(r"[0-9a-f]{64}", entry.sha256)
        assert named_sets()[entry.offline]


@pytest.mark.parametrize("name", ["bundled-chat", "bundled-reasoning", "bundled-code"])
def test_a_bundled_set_is_mostly_short_with_a_tenth_long(name):
    assert [get(name, limit).usable for limit in (299, 499, 900)] == [90, 90, 100]


def test_bundled_tool_requests_are_short_and_have_one_or_two_tools():
    pool = get("bundled-tools", 599)
    assert (pool.usable, {len(prompt.tools) for prompt in pool.prompts}) == (50, {1, 2})


def test_bundled_code_ends_after_a_docstring():
    for prompt in get("bundled-code").prompts:
        assert prompt.text.endswith('"""\n') and ast.get_docstring(ast.parse(prompt.text).body[-1])


def test_a_bundled_set_is_marked_by_name_and_by_path(load):
    for pool in (get("bundled-chat"), load(bundled("datasets", "bundled-chat.jsonl"))):
        assert (pool.label, pool.model_written) == ("bundled-chat (model-written)", True)
