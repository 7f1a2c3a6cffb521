"""The Docker launcher, against a real daemon: what a container gets, and how its end is told."""

import os
import socket
import uuid
from dataclasses import replace
from pathlib import Path

import httpx
import psutil
import pytest
from adapters import adapter
from docker_daemon import containers_of, model_file, server_image, shell_image
from harness import wait_for
from huggingface_hub import constants

from specconform._base.errors import SetupError
from specconform._base.secrets import Redactor
from specconform._downloads import hub
from specconform._matrix.schema import Container
from specconform.engines.engine import Weights
from specconform.launchers.docker.images import provide_image
from specconform.launchers.docker.launcher import DockerLauncher
from specconform.launchers.docker.reaper import CACHE
from specconform.launchers.log import Log
from specconform.launchers.network import free_port

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("client")]

TOKEN = "hf_not_a_real_token"
FOREVER = "echo up; exec sleep 600"
SOMEBODY = 4242
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file to another user")


@pytest.fixture
def output_of(start):
    def output_of(script, **given):
        server = start(script, **given)
        wait_for(server.ended)
        return server.output()

    return output_of


@pytest.fixture
def hub_home(tmp_path, monkeypatch):
    """A hub cache with a token and two models, whose weights are links into the store that they share."""
    home = tmp_path / "huggingface"
    for name in ("wanted", "other"):
        model = home / "hub" / f"models--org--{name}"
        for folder in (model / "snapshots/abc", model / "blobs", model / "trees", home / "hub/blobs/00"):
            folder.mkdir(parents=True, exist_ok=True)
        (home / "hub/blobs/00" / name).write_text(f"{name} weights\n")
        (model / "blobs/1").symlink_to(f"../../blobs/00/{name}")
        (model / "trees/abc.json").write_text("files that were never fetched\n")
        (model / "blobs/2").write_text(f"{name} config\n")
        (model / "snapshots/abc/model").symlink_to("../../blobs/1")
        (model / "snapshots/abc/config").symlink_to("../../blobs/2")
    (home / "token").write_text(TOKEN)
    for name, path in (("HF_HOME", home), ("HF_HUB_CACHE", home / "hub"), ("HF_TOKEN_PATH", home / "token")):
        monkeypatch.setattr(constants, name, str(path))
        monkeypatch.setenv(name, str(path))
    return home


def test_a_real_server_answers_on_loopback_only_and_leaves_nothing(start, client):
    model, port = model_file(), free_port()
    flags = ["-m", str(model), "-c", "256", "--host", "0.0.0.0", "--port", str(port)]
    server = start(*flags, image=provide_image(server_image(), print), files=[model], port=port)

    def ready():
        assert server.ended() is None, server.output()
        try:
            return httpx.get(f"{server.url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    wait_for(ready)
    # Long enough to go through the matrix library, of which the image has only some parts.
    request = {"prompt": "one two three four " * 20 + "one two", "n_predict": 2, "temperature": 0}
    reply = httpx.post(f"{server.url}/completion", json=request, timeout=120, trust_env=False)
    assert reply.json()["content"] == " three four"
    published = client.api.inspect_container(server.name)["NetworkSettings"]["Ports"]
    assert published == {f"{port}/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(port)}]}
    with socket.socket() as other:  # this fails on a port that is taken on every address
        other.bind(("127.0.0.2", port))
    processes = [psutil.Process(pid) for pid in server.pids()]
    assert "llama-server" in [process.name() for process in processes]

    server.stop()
    server.stop()
    assert server.ended() == "exited with status 0"
    assert model.name in server.output()
    assert not containers_of(client, os.getpid())
    assert not server.pids()
    assert not any(process.is_running() for process in processes)


def test_no_credential_and_no_other_model_reaches_the_container(output_of, hub_home, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))  # the SDK hands this proxy to containers unless told not to
    (tmp_path / "config.json").write_text(f'{{"proxies": {{"default": {{"ftpProxy": "ftp://me:{TOKEN}@proxy"}}}}}}')
    clone = tmp_path / "clone"
    (clone / ".git").mkdir(parents=True)
    (clone / ".git/config").write_text(TOKEN)
    (clone / "model").write_text("cloned weights\n")
    script = f"env; cat $HF_HUB_CACHE/*/snapshots/abc/*; find /specconform /root {tmp_path} -type f -exec cat {{}} +"
    seen = output_of(script, env={"GIVEN": "yes"}, hub_models=["org/wanted"], files=[clone])
    assert "wanted config\nwanted weights\n" in seen
    assert {"GIVEN=yes", "HF_HUB_OFFLINE=1", "NVIDIA_VISIBLE_DEVICES=void", "cloned weights"} <= set(seen.splitlines())
    assert TOKEN not in seen
    assert "other weights" not in seen
    assert "other config" not in seen
    assert "never fetched" not in seen


def test_a_hub_id_and_a_relative_path_in_args_reach_an_untrusted_container(hub_home, tmp_path, monkeypatch):
    fetched, launcher, log = [], DockerLauncher(), Log(tmp_path / "log", Redactor())
    monkeypatch.setattr(hub, "download_checkpoint", lambda repo, *_, weights: fetched.append((repo, weights)))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    (template := tmp_path / "chat.jinja").write_text("first\n")
    args = ["--tokenizer", "org/wanted", "--chat-template", "chat.jinja"]
    command = ["sh", "-c", "cat chat.jinja $HF_HUB_CACHE/*/snapshots/abc/config"]
    engine = adapter("vllm", None, args=args, image=shell_image("WORKDIR /app"), command=command)
    engine = type(engine)(replace(engine.deployment, model=Weights(tmp_path / "model")))
    fingerprint = launcher.stage(engine, print)
    with launcher.start(engine, log, cold=True) as instance:
        wait_for(instance.exit_reason)
    assert (fetched, log.path.read_text()) == ([("org/wanted", False)], "first\nwanted config\n")
    template.write_text("changed\n")
    assert launcher.stage(engine, print) != fingerprint


def test_a_snapshot_given_as_a_path_brings_only_what_its_links_point_to(output_of, hub_home, tmp_path):
    alias = tmp_path / "alias"
    alias.symlink_to(hub_home / "hub/models--org--wanted/snapshots/abc")
    for folder in (alias, alias.resolve()):
        seen = output_of(f"cat {folder}/*; find {tmp_path} -name token -o -name '*other'", files=[folder])
        assert seen == "wanted config\nwanted weights\n"


@pytest.mark.parametrize("way", ["home", "above", "symlink", "hardlink", "another home"])
def test_a_folder_that_shows_the_token_is_refused(start, hub_home, tmp_path, way):
    folder = tmp_path / "model"
    folder.mkdir()
    if way == "symlink":
        (folder / "notes").symlink_to(hub_home / "token")
    elif way == "hardlink":
        (folder / "notes").hardlink_to(hub_home / "token")
    elif way == "another home":
        (folder / "hub").mkdir()
        (folder / "token").write_text(TOKEN)
    files = [{"home": hub_home, "above": tmp_path}.get(way, folder)]
    with pytest.raises(SetupError, match="token file"):
        start(FOREVER, files=files)
    with pytest.raises(SetupError, match="token file"):
        start(FOREVER, named_files={Path("/in"): files[0]})


def test_weights_are_read_only(output_of, hub_home, tmp_path):
    file, folder = tmp_path / "model.gguf", tmp_path / "folder"
    file.write_text("weights")
    folder.mkdir()
    model = "$HF_HUB_CACHE/models--org--wanted"
    targets = [file, folder / "new", f"{model}/new", f"{model}/snapshots/abc/model"]
    script = "; ".join(f"echo changed > {target}" for target in targets)
    seen = output_of(script, files=[file, folder], hub_models=["org/wanted"])
    assert seen.count("Read-only file system") == len(targets)
    assert file.read_text() == "weights"


NAMESPACES = "find /proc/self/ns/ipc /proc/self/ns/net /proc/self/ns/pid -printf '%l\\n'"


def namespace(kind):
    return str(Path("/proc/self/ns", kind).readlink())


def test_it_has_no_privileges_and_shares_no_namespace(output_of):
    seen = output_of(f"cat /proc/self/status /proc/mounts; {NAMESPACES}", settings=Container(shared_memory="96MiB"))
    assert "CapBnd:\t0000000000000000" in seen
    assert "NoNewPrivs:\t1" in seen
    assert "size=98304k" in next(line for line in seen.splitlines() if " /dev/shm " in line)
    for kind in ("ipc", "net", "pid"):
        assert f"{kind}:[" in seen
        assert namespace(kind) not in seen


def test_a_trusted_image_gets_what_it_asks_for(output_of, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    mounts = [f"{shared}:/out", f"{shared}:/in:ro"]
    settings = Container(trusted=True, pass_env=["HF_TOKEN"], mounts=mounts, host_ipc=True)
    seen = output_of(f"echo $HF_TOKEN > /out/token; echo > /in/other; {NAMESPACES}", settings=settings)
    assert [path.read_text() for path in shared.iterdir()] == [f"{TOKEN}\n"]
    assert namespace("ipc") in seen


@needs_root
@pytest.mark.parametrize(
    ("mode", "us", "user"), [(0o644, SOMEBODY, 0), (0o600, SOMEBODY, SOMEBODY), (0o600, 0, SOMEBODY)]
)
def test_it_leaves_the_images_user_only_for_weights_that_are_private(output_of, tmp_path, monkeypatch, mode, us, user):
    file = tmp_path / "model.gguf"
    file.write_text("weights\n")
    file.chmod(mode)
    os.chown(file, SOMEBODY, SOMEBODY)
    monkeypatch.setattr(os, "getuid", lambda: us)
    script = f"id -u; cat {file}; cat /bin/env > ~/program; echo > /tmp/file; find ~/program /tmp/file -printf +"
    assert output_of(script, files=[file], image=shell_image("ENV HOME=/root")) == f"{user}\nweights\n++\n"


@needs_root
def test_a_root_that_may_read_everything_stays_the_user(output_of, tmp_path):
    (file := tmp_path / "model.gguf").write_text("weights\n")
    file.chmod(0o600)
    os.chown(file, SOMEBODY, SOMEBODY)
    settings = Container(trusted=True, cap_add=["DAC_OVERRIDE"])
    assert output_of(f"id -u; cat {file}", files=[file], settings=settings) == "0\nweights\n"


@pytest.mark.parametrize("user", [0, SOMEBODY])
def test_only_a_kept_compile_cache_survives_a_boot_and_the_user_stays_the_images(start, output_of, client, user):
    volume, image = f"specconform-test-{uuid.uuid4().hex}", shell_image(f"USER {user}")
    for script, seen in (
        (f"id -u; echo first > {CACHE}/kernel; echo lost > /tmp/other", f"{user}\n"),
        (f"cat {CACHE}/kernel; find /tmp -name other", "first\n"),
    ):
        wait_for((server := start(script, image=image, compile_cache=volume)).ended)
        server.stop()
        assert server.output() == seen
    client.api.remove_volume(volume)
    assert "No such file" in output_of(f"cat {CACHE}/kernel", image=image)


def test_limits_capabilities_and_devices_are_given(output_of):
    script = "ulimit -s; ulimit -Sn; ulimit -Hn; ulimit -t; cat /proc/self/status; find /dev/given -type c"
    ulimits = {"stack": 2**26, "nofile": "512:1024", "cpu": -1}
    assert output_of(script, settings=Container(ulimits=ulimits)).split()[:4] == ["65536", "512", "1024", "unlimited"]
    seen = output_of(script, settings=Container(trusted=True, cap_add=["sys_nice"], devices=["/dev/zero:/dev/given"]))
    assert {f"CapBnd:\t{1 << 23:016x}", "/dev/given"} <= set(seen.splitlines())


def test_the_users_own_setting_of_the_offline_switch_wins(output_of, hub_home):
    assert output_of("echo $HF_HUB_OFFLINE", env={"HF_HUB_OFFLINE": "0"}, hub_models=["org/wanted"]) == "0\n"


def test_the_log_has_whole_lines_so_that_secrets_are_masked(output_of):
    script = "printf 'key hf_not_a'; sleep 0.1; echo between >&2; sleep 0.1; printf '_real_token\\nlast words'"
    assert sorted(output_of(script, secrets=[TOKEN]).splitlines()) == ["between", "key ***", "last words"]


@pytest.mark.parametrize(
    ("script", "end"),
    [
        ("exit 3", "exited with status 3"),
        ("exit 255", "exited with status 255"),
        ("kill -ABRT $$", "was killed by SIGABRT"),
    ],
)
def test_the_end_is_worded_as_for_a_process(start, script, end):
    assert wait_for(start(script).ended) == end


def test_a_kill_of_ours_is_not_taken_for_an_out_of_memory_kill(start):
    server = start(f"trap '' TERM; {FOREVER}")
    assert server.ended() is None
    server.kill()
    assert wait_for(server.ended) == "was killed by SIGKILL, perhaps for lack of memory"


@pytest.mark.parametrize(
    ("hog", "end"), [("exec tail /dev/zero", "was killed by SIGKILL"), ("tail /dev/zero; sleep 1; exit 1", "status 1")]
)
def test_an_out_of_memory_kill_is_recognised(start, client, tmp_path, hog, end):
    if not (client.info()["MemoryLimit"] and client.info()["SwapLimit"]):
        pytest.skip("this daemon cannot limit memory")
    server = start(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; {hog}", files=[tmp_path])
    client.api.update_container(server.name, mem_limit="32m", memswap_limit="32m")
    (tmp_path / "go").touch()
    assert wait_for(server.ended).endswith("it ran out of memory")
    assert end in server.ended()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"settings": Container(trusted=True, pass_env=["NOT_SET_ANYWHERE"])}, "pass_env names NOT_SET_ANYWHERE"),
        ({"settings": Container(trusted=True, mounts=["/tmp"])}, "is not HOST:CONTAINER"),
        ({"settings": Container(trusted=True, mounts=["/no/such/folder:/in"])}, "does not exist: /no/such/folder"),
        ({"files": [Path("/no/such/model")]}, "/no/such/model does not exist"),
        ({"hub_models": ["org/absent"]}, "org/absent is not in the hub cache"),
        ({"settings": Container(trusted=True, devices=["/dev/no-such"])}, "/dev/no-such"),
        ({"settings": Container(trusted=True, cap_add=["no_such"])}, "NO_SUCH"),
        ({"settings": Container(ulimits={"nofile": 2**40})}, "container.ulimits"),
        ({"image": "specconform-test/absent"}, "No such image"),
        ({"gpus": ["GPU-00000000-0000-0000-0000-000000000000"]}, "no NVIDIA runtime"),
    ],
)
def test_a_start_that_fails_says_why_and_leaves_nothing(start, client, given, message):
    if "gpus" in given and "nvidia" in client.info()["Runtimes"]:
        pytest.skip("this daemon has the NVIDIA runtime")
    with pytest.raises(SetupError, match=message):
        start(FOREVER, **given)
    assert not containers_of(client, os.getpid())
