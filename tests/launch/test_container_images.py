"""Pulling and pinning, by a real daemon from a registry on loopback."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import re
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from docker_daemon import require_daemon, shell_image

from specconform._base.errors import SetupError
from specconform.launchers.docker import images
from specconform.launchers.docker.images import provide_image

pytestmark = pytest.mark.docker

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repository = f"127.0.0.1:{self.server_port}/engine"
        self.image = f"{self.repository}:v1"
        self.content = {}
        self.published = []
        self.requests = 0
        self.refusal = 404, "MANIFEST_UNKNOWN", "manifest unknown"
        self.flowing = threading.Event()  # while clear, a layer stops half way
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self):
        """Move the tag to a new image, and return that pinned."""
        layer, entry = io.BytesIO(), tarfile.TarInfo("data")
        entry.size = 4 * 2**20
        with tarfile.open(fileobj=layer, mode="w") as archive:
            archive.addfile(entry, io.BytesIO(os.urandom(entry.size)))
        config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": [digest_of(layer.getvalue())]}}
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._store(json.dumps(config).encode(), "container.image.v1+json"),
            "layers": [self._store(gzip.compress(layer.getvalue(), 1), "image.rootfs.diff.tar.gzip")],
        }
        self.content["v1"] = json.dumps(manifest).encode()
        self.published.append(f"{self.repository}@{self._store(self.content['v1'], '')['digest']}")
        return self.published[-1]

    def _store(self, data, kind):
        self.content[digest_of(data)] = data
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest_of(data)}

    def close(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(1)[:1] != b"\x16":  # the daemon tries TLS first
            super().handle()

    def do_GET(self):
        self.server.requests += 1
        data = b"{}" if self.path == "/v2/" else self.server.content.get(self.path.rpartition("/")[2])
        status, code, message = self.server.refusal
        self.send_response(200 if data else status)
        data = data or json.dumps({"errors": [{"code": code, "message": message}]}).encode()
        self.send_header("Content-Type", MANIFEST if "/manifests/" in self.path else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Docker-Content-Digest", digest_of(data))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2])
            if len(data) > 2**20:
                self.server.flowing.wait(60)
            self.wfile.write(data[len(data) // 2 :])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    client, registry = require_daemon(), Registry()
    yield registry
    registry.close()
    for name in (registry.image, *registry.published):
        with contextlib.suppress(OSError):
            client.images.remove(name)


def test_a_pull_shows_progress_and_is_pinned_by_digest(registry, monkeypatch):
    monkeypatch.setattr(images, "PROGRESS_SECONDS", 0.05)
    pinned, said = registry.publish(), []
    registry.flowing.clear()

    def progress(line):
        said.append(line)
        if "0 of 1 layers" in line:
            registry.flowing.set()

    assert provide_image(registry.image, progress) == pinned
    assert said[0] == f"pulling {registry.image}"
    assert any(re.search(r"\d MiB fetched, 0 of 1 layers ready", line) for line in said)


def test_a_tag_is_pulled_again_since_it_may_have_moved(registry):
    first = registry.publish()
    assert provide_image(registry.image, print) == first
    assert provide_image(registry.image, print) == first
    moved = registry.publish()
    assert provide_image(registry.image, print) == moved


def test_a_digest_is_pulled_only_once(registry):
    pinned = registry.publish()
    with_tag = pinned.replace("@", ":v1@")
    assert provide_image(with_tag, print) == pinned
    registry.requests = 0
    identity = require_daemon().images.get(pinned).id
    assert [provide_image(name, print) for name in (pinned, with_tag, identity)] == [pinned, pinned, identity]
    assert registry.requests == 0


def test_a_local_image_is_not_pulled_over(registry):
    registry.publish()
    local = require_daemon().images.get(shell_image())
    local.tag(registry.image)
    assert provide_image(registry.image, print) == local.id
    assert registry.requests == 0


def test_the_local_copy_serves_when_the_registry_cannot_be_reached(registry):
    pinned, said = registry.publish(), []
    provide_image(registry.image, print)
    registry.close()
    assert provide_image(registry.image, said.append) == pinned
    assert said[-1].endswith(f"cannot be reached; using the local copy, {pinned}")
    with pytest.raises(SetupError, match=r"could not pull .*:v2: .* cannot be reached.*docker load"):
        provide_image(f"{registry.repository}:v2", print)


@pytest.mark.parametrize("refusal", [(404, "MANIFEST_UNKNOWN", "manifest unknown"), (403, "DENIED", "denied")])
def test_a_copy_with_a_digest_that_the_registry_does_not_have_is_used_and_noted(registry, refusal):
    """So looks an image that was built here, if the daemon has containerd's image store."""
    pinned, notes = registry.publish(), []
    provide_image(registry.image, print, notes.append)
    del registry.content["v1"]
    registry.refusal = refusal
    assert provide_image(registry.image, print, notes.append) == pinned
    assert [pinned in note for note in notes] == [True]
    with pytest.raises(SetupError, match=r"could not pull .*:v2: .*docker login"):
        provide_image(f"{registry.repository}:v2", print)


def test_the_local_copy_does_not_stand_in_for_a_newer_image_that_failed_to_come(registry):
    pinned = registry.publish()
    provide_image(registry.image, print)
    earlier = set(registry.content)
    registry.publish()
    del registry.content[max(registry.content.keys() - earlier, key=lambda name: len(registry.content[name]))]
    with pytest.raises(SetupError, match=f"could not pull .* give it as {pinned}"):
        provide_image(registry.image, print)


def test_a_pull_that_fails_half_way_is_an_error(registry):
    registry.publish()
    layer = max(registry.content, key=lambda name: len(registry.content[name]))
    registry.content[layer] = registry.content[layer][::-1]
    with pytest.raises(SetupError, match="could not pull"):
        provide_image(registry.image, print)


@pytest.mark.parametrize(
    ("image", "message"), [(f"sha256:{'0' * 64}", "an id cannot be pulled"), ("Not An Image", "invalid reference")]
)
def test_a_name_that_cannot_be_pulled(image, message):
    require_daemon()
    with pytest.raises(SetupError, match=message):
        provide_image(image, print)


def test_a_missing_daemon_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(SetupError, match=r"no Docker daemon answers at unix://.*/none: No such file.*docker info"):
        provide_image("engine:v1", print)
