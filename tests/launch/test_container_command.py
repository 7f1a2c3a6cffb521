"""What runs in a container, and which of the host's files its arguments bring along. No daemon is needed."""

import json
import os
from pathlib import Path

import pytest
from adapters import adapter
from pydantic import ValidationError

from specconform._base.errors import SetupError
from specconform._matrix.container import Container
from specconform.engines.engine import Refusal
from specconform.launchers.docker import entry_point
from specconform.launchers.docker.arguments import named_in
from specconform.launchers.docker.daemon import Daemon
from specconform.launchers.docker.launcher import DockerLauncher
from specconform.launchers.docker.request import gpu_request

NVIDIA = ["/opt/nvidia/nvidia_entrypoint.sh"]
SGLANG = ["python3", "-m", "sglang.launch_server"]
NO_SERVER = [
    [],
    NVIDIA,
    ["/bin/bash"],
    ["bash", "-l"],
    ["/bin/bash", "-lc"],
    ["python3"],
    ["/usr/bin/tini", "-g", "--", "env", "A=b"],
    ["/bin/sh", "-c", "vllm serve $MODEL"],
]


@pytest.mark.parametrize(
    "own",
    [
        ["vllm", "serve"],
        ["/start.sh"],
        ["bash", "/start.sh", "-c", "x"],
        ["python3", "-m", "vllm.entrypoints.openai.api_server"],
        [*NVIDIA, "vllm", "serve"],
        ["bash", "-c", 'exec vllm serve "$@"', "--"],
        ["bash", "-c", "source /start.sh", "--"],
    ],
)
def test_an_entry_point_that_may_start_a_server_is_kept(own):
    assert entry_point.choose(adapter("vllm", None, image="i"), own) == own


@pytest.mark.parametrize("own", NO_SERVER)
def test_an_entry_point_that_cannot_start_one_needs_a_command(own):
    with pytest.raises(SetupError, match="command"):
        entry_point.choose(adapter("vllm", None, image="i"), own)
    assert entry_point.choose(adapter("vllm", None, image="i", command=["vllm", "serve"]), own) == ["vllm", "serve"]


@pytest.mark.parametrize(
    ("own", "run"),
    [
        ([], SGLANG),
        (NVIDIA, NVIDIA + SGLANG),
        (["/init.sh"], ["/init.sh", *SGLANG]),
        (["bash"], SGLANG),
        (SGLANG, SGLANG),
    ],
)
def test_an_engine_with_a_command_of_its_own_needs_none(own, run):
    assert entry_point.choose(adapter("sglang", None, image="i"), own) == run


@pytest.fixture
def host(tmp_path, monkeypatch):
    for name in ("t.jinja", "a b,c.jinja", "auto", "lora/adapter_config.json", "data/x", "home/tokenizer.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path


@pytest.mark.parametrize(
    ("args", "mounted"),
    [
        (["--chat-template", "@/t.jinja"], "t.jinja"),
        (["--chat_template=@/a b,c.jinja"], "a b,c.jinja"),
        (["--lora-modules", "org/name=@/lora"], "lora"),
        (["--lora-modules", '{"name": "org/name", "path": "@/lora", "base_model_name": "org/base"}'], "lora"),
        (["--lora-scaled", "/in/the/image:1,@/t.jinja:0.5"], "t.jinja"),
        (["--chat-template", "/only/in/the/image.jinja"], None),
        (["--chat-template", "{% for m in messages %}" + "x" * 5000], None),
        (["--dtype", "auto"], None),
        (["--log-file", "@/t.jinja"], None),
        (["--served-model-name", "org/name", "@/lora"], None),
        (["--any", "/proc/self/environ", "/dev/zero"], None),
    ],
)
def test_a_file_that_args_name_is_mounted_at_the_same_path(host, args, mounted):
    named = named_in([arg.replace("@", str(host)) for arg in args])
    assert named.files == ({host / mounted: host / mounted} if mounted else {})
    assert (named.repositories, named.secrets) == ({}, [])


def test_a_relative_path_is_mounted_where_the_server_will_look_unless_a_mount_is_there(host):
    assert named_in(["--chat-template", "t.jinja"], Path("/app")).files == {Path("/app/t.jinja"): host / "t.jinja"}
    assert named_in(["--chat-template", "t.jinja"], Path("/app"), [Path("/app")]).files == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_brings_what_it_names(host, encoding):
    text = f"chat_template: {host}/t.jinja\r\ntokenizer: org/words\r\nmodel: org/target\r\nloop: &a [*a]\r\n"
    (host / "c.yaml").write_text(text, encoding=encoding)
    named = named_in(["--config", f"{host}/c.yaml"])
    assert (set(named.files), named.repositories) == ({host / "c.yaml", host / "t.jinja"}, {"org/words": False})


def test_hub_ids_are_told_from_labels_and_files(host):
    args = [
        "--tokenizer",
        "o/words",
        "--lora-paths",
        "a=o/lora",
        "--served-model-name",
        "o/label",
        "--lora",
        "d/x.gguf",
    ]
    args += ["--speculative-config", json.dumps({"model": "o/drafter"}), "--tokenizer-path", "d/tokenizer.json"]
    assert named_in(args).repositories == {"o/words": False, "o/lora": True, "o/drafter": True}


def test_only_a_models_folder_is_mounted_and_never_a_home_or_a_shared_one(host):
    (host / "tokenizer.json").touch()
    (shared := host / "shared").mkdir()
    shared.chmod(0o1777)
    (shared / "tokenizer.json").touch()
    (host / "link").symlink_to(host / "home")
    folders = [host / "data", host / "home", host / "link", host, shared]
    named = named_in(["--tokenizer", *map(str, folders)])
    assert (named.files, named.folders_left_out) == ({}, folders)


@pytest.mark.parametrize(
    ("flag", "given", "name", "content"),
    [
        ("--api-key-file", "keys", "keys", "k"),
        ("--ssl-keyfile", "server.pem", "server.pem", "k"),
        ("--any", "server.pem", "server.pem", "-----BEGIN PRIVATE KEY-----"),
        ("--any", ".ssh/config", ".ssh/config", ""),
        ("--config", "c.yaml", "c.yaml", "api_key: abc"),
        ("--any", "t.jinja", "t.jinja", "from-the-environment"),
        ("--tokenizer", "lora", "lora/.env", ""),
        ("--tokenizer", "lora", "lora/deep/run.sh", f"export X=hf_{'a' * 34}"),
        ("--tokenizer", "lora", "lora/link", None),
    ],
)
def test_only_a_trusted_image_gets_a_file_that_may_hold_a_secret(host, monkeypatch, flag, given, name, content):
    monkeypatch.setenv("SOME_TOKEN", "from-the-environment")
    (path := host / name).parent.mkdir(exist_ok=True)
    path.symlink_to(host / "home") if content is None else path.write_text(content)
    args = [flag, str(host / given)]
    with pytest.raises(Refusal, match=name):
        DockerLauncher().check(adapter("vllm", None, args=args, image="i"))
    DockerLauncher().check(adapter("vllm", None, args=args, image="i", container={"trusted": True}))


def test_a_pipe_is_neither_read_nor_mounted(host):
    os.mkfifo(host / "pipe.yaml")
    assert named_in(["--config", f"{host}/pipe.yaml"]).files == {}


def test_a_secret_in_the_command_is_refused_too():
    with pytest.raises(Refusal, match="secret"):
        DockerLauncher().check(adapter("vllm", None, image="i", command=["vllm", "serve", "--api-key", "abcdefgh"]))


@pytest.mark.parametrize(
    "table",
    [
        {"cap_add": ["SYS_NICE"]},
        {"devices": ["/dev/infiniband"]},
        {"ulimits": {"rtprio": 99}},
        {"ulimits": {"memlok": -1}},
        {"ulimits": {"stack": "64m"}},
        {"ulimits": {"stack": True}},
        {"ulimits": {"nofile": "-1:10"}},
        {"trusted": True, "devices": ["nvidia.com/gpu=all"]},
        {"trusted": True, "cap_add": ["SYS_NICE,IPC_LOCK"]},
    ],
)
def test_container_settings_that_are_wrong_or_need_trust_are_refused(table):
    with pytest.raises(ValidationError):
        Container(**table)


def test_podman_is_asked_for_cdi_devices_if_it_heeds_that():
    assert gpu_request(["GPU-a"], Daemon((5, 4), False, False))["DeviceIDs"] == ["nvidia.com/gpu=GPU-a"]
    with pytest.raises(SetupError, match=r"Podman 4\.9"):
        gpu_request(["GPU-a"], Daemon((4, 9), False, False))
