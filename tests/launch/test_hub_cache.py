"""A hub cache that another user filled, with the real hub client and a hub on loopback."""

import contextlib
import hashlib
import json
import os
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, file_download, hf_api, snapshot_download

from specconform._base.errors import SetupError
from specconform._downloads import hub

REPO, COMMIT, SOMEBODY = "org/model", "a" * 40, 4242
SHARDS = ["model-1.safetensors", "model-2.safetensors"]
FILES = {name: name.encode() for name in ("README.md", "config.json", "tokenizer.json", *SHARDS)}
FILES["model.safetensors.index.json"] = json.dumps({"weight_map": dict(zip("ab", SHARDS, strict=True))}).encode()


def etag(name):
    return hashlib.sha1(FILES[name]).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        tree = [{"type": "file", "path": name, "size": len(data), "oid": etag(name)} for name, data in FILES.items()]
        info = {"id": REPO, "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
        data = FILES.get(name) or json.dumps(tree if "/tree/" in self.path else info).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", etag(name) if name in FILES else "none")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def cache(monkeypatch):
    # Not under tmp_path, which only its owner may enter.
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server, tempfile.TemporaryDirectory() as home:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        Path(home).chmod(0o755)
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        for module in constants, file_download:  # older versions copy it on import
            template = url + "/{repo_id}/resolve/{revision}/{filename}"
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        for name, path in (("HF_HOME", home), ("HF_HUB_CACHE", f"{home}/hub"), ("HF_TOKEN_PATH", f"{home}/token")):
            monkeypatch.setattr(constants, name, path)
        yield Path(home, "hub")
        server.shutdown()


@contextlib.contextmanager
def as_somebody_else():
    if os.getuid() != 0:
        pytest.skip("only root can become another user")
    os.setresuid(SOMEBODY, SOMEBODY, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


def test_a_cache_that_root_filled_serves_if_it_has_all_that_an_engine_reads(cache):
    snapshot, said = Path(snapshot_download(REPO, ignore_patterns="README.md")), []
    with as_somebody_else():
        hub.download_checkpoint(REPO, None, said.append)
    assert COMMIT[:8] in said[-1]
    assert not (snapshot / "README.md").exists()


@pytest.mark.parametrize("lacking", [SHARDS[1], "*.safetensors", "tokenizer.json", "config.json"])
def test_otherwise_its_owner_is_named(cache, lacking):
    snapshot_download(REPO, ignore_patterns=lacking)
    with as_somebody_else(), pytest.raises(SetupError, match=f"belongs to root.*chown -R {SOMEBODY} {cache}"):
        hub.download_checkpoint(REPO, None, print)


def test_a_tokenizer_comes_without_its_models_weights(cache):
    hub.download_checkpoint(REPO, None, print, weights=False)
    assert {path.name for path in cache.glob("*/snapshots/*/*")} == FILES.keys() - set(SHARDS)
