"""The Docker daemon that tests run against, and images for it. `.ci/with-docker` starts one.

No image is pulled: each is packed from programs on this machine. That daemon's network has no way out, so run this
file first to download what the tests need.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import uuid
from pathlib import Path

import docker
import pytest

from specconform._base.errors import SetupError
from specconform._base.secrets import Redactor
from specconform._downloads import conda
from specconform._matrix.schema import Container
from specconform.engines.engine import Weights
from specconform.engines.llamacpp import weights
from specconform.launchers.docker.container import ServerContainer
from specconform.launchers.docker.daemon import connect
from specconform.launchers.docker.request import build
from specconform.launchers.log import Log
from specconform.launchers.network import free_port

BUILD = 9222
MODEL = Weights("HuggingFaceTB/SmolLM2-135M-Instruct", None, "q8_0")
SERVER = "/opt/llama/bin/llama-server"
TOOLS = ("sh", "cat", "env", "find", "id", "sleep", "tail")
# MKL loads its parts by name, and has a set for every kind of processor. These settings keep it to a few.
MKL_SETTINGS = ("MKL_THREADING_LAYER=GNU", "MKL_ENABLE_INSTRUCTIONS=AVX2")
MKL_PARTS = ("core", "intel_lp64", "gnu_thread", "avx2", "def", "vml_avx2", "vml_def", "vml_cmpt")


@functools.cache
def _why_not():
    if not os.environ.get("DOCKER_HOST"):  # a developer's own daemon is not used unasked
        return "needs Docker: run under .ci/with-docker, or set DOCKER_HOST"
    try:
        with connect():
            return None
    except SetupError as error:
        return f"needs Docker, such as .ci/with-docker starts: {str(error).partition('. Check')[0]}"


def require_daemon():
    """Skip the test where no daemon answers, and return a client otherwise."""
    if reason := _why_not():
        pytest.skip(reason)
    return _client()


@functools.cache
def _client():
    return docker.from_env()


def _llama_cpp():
    return conda.install(f"llama.cpp =={BUILD} cpu*", print)


def model_file():
    weights.provide(MODEL, lambda: _llama_cpp() / "bin" / "llama-quantize", print)
    return weights.location(MODEL)


@functools.cache
def server_image():
    """The tag of an image whose entry point is llama-server. It has a shell too."""
    require_daemon()
    prefix = _llama_cpp()
    files = _with_libraries([prefix / "bin" / "llama-server"])
    files += [path for part in MKL_PARTS for path in prefix.glob(f"lib/libmkl_{part}.so.*")]
    layout = {
        Path("/opt/llama", path.relative_to(prefix)) if path.is_relative_to(prefix) else path: path for path in files
    }
    changes = [f'ENTRYPOINT ["{SERVER}"]', *(f"ENV {setting}" for setting in MKL_SETTINGS)]
    return _import("llama-server", f"b{BUILD}", _shell() | layout, changes)


def derived(image, *changes):
    """The tag of that image with these lines of a Dockerfile added. It shares the image's layers."""
    container = _client().containers.create(image, ["unused"])
    tag = f"{image.rpartition(':')[2]}-{hashlib.sha256(repr(changes).encode()).hexdigest()[:8]}"
    try:
        container.commit(image.rpartition(":")[0], tag, changes="\n".join(changes))
    finally:
        container.remove()
    return f"{image.rpartition(':')[0]}:{tag}"


@functools.cache
def shell_image(*changes):
    """The tag of a small image that runs its command as a shell script. `changes` are lines of a Dockerfile."""
    require_daemon()
    return _import("shell", "v1", _shell(), ['ENTRYPOINT ["/bin/sh", "-c"]', *changes])


def _shell():
    tools = [Path(shutil.which(tool)) for tool in TOOLS]
    return {Path("/bin", path.name) if path in tools else path: path for path in _with_libraries(tools)}


def _with_libraries(programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    libraries = {name.replace("/bin/../", "/") for name in re.findall(r"(/.*) \(0x", listing)}
    return [*programs, *map(Path, sorted(libraries))]


def _import(name, tag, layout, changes):
    # Named for what is in it, so that a daemon that lives on never serves a stale one.
    adapter = json.dumps([sorted(map(str, layout)), changes])
    repository = f"specconform-test/{name}-{hashlib.sha256(adapter.encode()).hexdigest()[:8]}"
    if not _client().images.list(repository):
        with tempfile.NamedTemporaryFile(suffix=".tar") as file:
            with tarfile.open(file.name, "w", dereference=True) as archive:
                for folder, mode in (("tmp", 0o1777), ("root", 0o700)):
                    entry = tarfile.TarInfo(folder)
                    entry.type, entry.mode = tarfile.DIRTYPE, mode
                    archive.addfile(entry)
                for target, source in layout.items():
                    archive.add(source, str(target))
            _client().api.import_image_from_file(file.name, repository, tag, changes)
    return f"{repository}:{tag}"


def containers_of(client, pid):
    return client.api.containers(all=True, filters={"label": f"specconform.pid={pid}"})


@contextlib.contextmanager
def starter(tmp_path):
    """Yield a function that starts a ContainerServer, by default of the shell image. All are stopped at the end."""
    servers = []

    def start(*command, image=None, env=(), secrets=(), **given):
        log = Log(tmp_path / f"{uuid.uuid4()}.log", Redactor(secrets))
        defaults = {"port": free_port(), "gpus": [], "files": [], "hub_models": [], "compile_cache": None}
        options = defaults | {"settings": Container(), "entry_point": [], "named_files": {}} | given
        server = ServerContainer(build(image or shell_image(), command, dict(env), **options), options["port"], log)
        server.output = log.path.read_text
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.stop()


if __name__ == "__main__":
    _llama_cpp()
    model_file()
