"""Containers, whether from `docker run`, a compose file, a manifest or a unit."""

import re
import shlex
import tomllib

import pytest

from specconform._cli import main

JSON = '{"method":"mtp","num_speculative_tokens":2}'
MTP = f"--speculative-config '{JSON}'"
IMAGE = "vllm/vllm-openai:v0.35.0"
SERVE = f"vllm serve acme/big {MTP}"
DRAFT = {"method": "mtp", "k": 2}

COMPOSE = f"""\
x-common: &common
  restart: always
  ulimits: {{memlock: -1, stack: {{soft: 67108864, hard: 67108864}}}}
services:
  ui:
    image: acme/ui
    environment: {{BACKEND: "http://vllm:8000"}}
  llm:
    <<: *common
    image: vllm/vllm-openai:${{TAG:-latest}}
    shm_size: 8gb
    env_file: llm.env
    environment:
      SWITCH: on
      SHARE: 0.90
      PRICE: $$5
    volumes:
      - {{type: bind, source: ./weights, target: /w, read_only: true}}
    command: >
      /w/big --max-model-len ${{LENGTH:-4096}}
      {MTP}
"""
MANIFEST = f"""\
apiVersion: v1
kind: ConfigMap
metadata: {{name: settings}}
data:
  LENGTH: "4096"
  serve.yaml: |
    speculative-config: '{JSON}'
---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: llm, namespace: serving}}
spec:
  template:
    spec:
      volumes:
      - {{name: config, configMap: {{name: settings}}}}
      - {{name: weights, persistentVolumeClaim: {{claimName: weights}}}}
      containers:
      - {{name: proxy, image: acme/proxy}}
      - name: server
        image: {IMAGE}
        command: [/bin/sh, -c]
        args:
        - exec vllm serve /w/big --config /etc/llm/serve.yaml --max-model-len $(LENGTH)
          -tp $TP --chat-template /w/t.jinja
        env:
        - {{name: TP, value: "2"}}
        - {{name: LENGTH, valueFrom: {{configMapKeyRef: {{name: settings, key: LENGTH}}}}}}
        - {{name: NODE, valueFrom: {{fieldRef: {{fieldPath: spec.nodeName}}}}}}
        volumeMounts:
        - {{name: config, mountPath: /etc/llm}}
        - {{name: weights, mountPath: /w}}
"""
UNIT = """\
[Unit]
Description=A server

[Service]
Environment="A=one two" B=lost
EnvironmentFile=-llm.env
ExecStartPre=/bin/sleep 1
ExecStart=/opt/venv/bin/vllm serve %h/big $SIZES \\
# a remark inside the command
    --speculative-config '{\\"method\\":\\"mtp\\",\\"num_speculative_tokens\\":${K}}'
LimitNOFILE=65536
"""
FILES = {"compose.yaml": COMPOSE, "llm.yaml": MANIFEST, "llm.service": UNIT, "llm.sh": f"A=1 \\\n  {SERVE}\n"}
BESIDE = {".env": "TAG=v0.35.0\n", "llm.env": 'B="2"\nK=2\nSIZES=-tp 2\n'}


@pytest.mark.parametrize(
    ("line", "image", "command"),
    [
        (f"docker run -itd --rm --name vllm/vllm-x -p8000:8000 {IMAGE} acme/big {MTP}", IMAGE, None),
        (f"sudo podman run --device nvidia.com/gpu=all {IMAGE} --model acme/big {MTP}", IMAGE, None),
        (f"docker container run acme/own:7 acme/big {MTP}", "acme/own:7", None),
        (f"docker run --gpus all nvcr.io/nvidia/vllm:26.01-py3 {SERVE}", "nvcr.io/nvidia/vllm:26.01-py3", "vllm serve"),
        (f"docker run --entrypoint vllm acme/own:7 serve acme/big {MTP}", "acme/own:7", "vllm serve"),
        (f"docker run --entrypoint=bash {IMAGE} -c {shlex.quote(f'pip list && {SERVE}')}", IMAGE, "vllm serve"),
        (f"docker run acme/own:7 -lc {shlex.quote(SERVE)}", "acme/own:7", "vllm serve"),
    ],
)
def test_an_image_keeps_the_command_that_starts_its_server(init, line, image, command):
    result = init(line)
    assert result.tables["engines"] == {"vllm": {"image": image} | ({"command": command.split()} if command else {})}
    assert (result.model, result.draft) == ({"path": "acme/big"}, DRAFT)


def test_the_images_of_the_other_engines(init):
    line = "docker run lmsysorg/sglang:v1.0.1 python3 -m sglang.launch_server --model-path acme/big"
    assert init(line).tables["engines"] == {"sglang": {"image": "lmsysorg/sglang:v1.0.1"}}
    result = init("docker run -v /srv:/m -e LLAMA_ARG_MODEL=/m/big.gguf ghcr.io/ggml-org/llama.cpp:server")
    assert result.tables["engines"] == {"llamacpp": {"image": "ghcr.io/ggml-org/llama.cpp:server"}}
    assert (result.model, result.tables["device"]) == ({"path": "/srv/big.gguf"}, "cpu")


def test_variables_and_mounts_are_followed(init, tmp_path):
    options = "-e A=1 --env=B=2 --env-file e -v /srv/weights:/w -v $PWD/t.jinja:/t.jinja:ro"
    options += " --mount type=bind,source=/srv/heads,target=/w/heads"
    config = '{"method": "eagle3", "model": "/w/heads/one", "num_speculative_tokens": 2}'
    flags = f"/w/big --chat-template=/t.jinja --lora-modules a=/w/a --tokenizer /opt/own -sc '{config}'"
    result = init(f"docker run {options} {IMAGE} {flags}", files={"e": "A=lost\n# C=no\nD=4\n"})
    assert result.engine["env"] == {"A": "1", "B": "2", "D": "4"}
    assert (result.model["path"], result.draft["model"]) == ("/srv/weights/big", "/srv/heads/one")
    paths = f"--chat-template={tmp_path}/t.jinja --lora-modules a=/srv/weights/a --tokenizer /opt/own"
    assert result.engine["args"] == paths.split()


def test_what_needs_trust_is_named_and_left_for_the_operator_to_turn_on(init, tmp_path):
    options = "--ipc host --cap-add SYS_NICE --device /dev/infiniband -v /srv/p.py:/lib/p.py:ro --privileged"
    result = init(f"docker run {options} --shm-size 32g --ulimit memlock=-1 --ulimit rtprio=9 {IMAGE} acme/big {MTP}")
    assert result.engine["container"] == {"shared_memory": "32 GiB", "ulimits": {"memlock": -1}}
    assert [
        name for name in ("host_ipc", "cap_add", "devices", "/lib/p.py", "--privileged") if name not in result.said
    ] == []
    (tmp_path / "specconform.toml").write_text(trusting := re.sub(r"(?m)^# (?=container\.)", "", result.text))
    assert tomllib.loads(trusting)["engines"]["vllm"]["container"] == {
        "trusted": True,
        "shared_memory": "32 GiB",
        "ulimits": {"memlock": -1, "rtprio": 9},
        "host_ipc": True,
        "cap_add": ["SYS_NICE"],
        "devices": ["/dev/infiniband"],
        "mounts": ["/srv/p.py:/lib/p.py:ro"],
    }
    assert main(["plan"]) == 0


def test_weights_in_a_named_volume_are_pointed_out(init):
    assert "volume weights" in init(f"docker run -v weights:/w {IMAGE} /w/big {MTP}").said


def test_a_compose_file(init, tmp_path):
    result = init("--from", "d/compose.yaml", files={f"d/{name}": text for name, text in (FILES | BESIDE).items()})
    assert result.engine == {
        "image": IMAGE,
        "context": 4096,
        "env": {"B": "2", "K": "2", "SIZES": "-tp 2", "SWITCH": "on", "SHARE": "0.90", "PRICE": "$5"},
        "container": {"shared_memory": "8 GiB", "ulimits": {"memlock": -1, "stack": 67108864}},
    }
    assert (result.model, result.draft) == ({"path": f"{tmp_path}/d/weights/big"}, DRAFT)
    assert [name for name in ("restart", "acme/ui") if name not in result.said] == []


def test_a_service_is_chosen_by_name_and_may_extend_another(init):
    text = f"""\
services:
  one: {{image: "{IMAGE}", environment: [A=1], command: [acme/big, -sc, '{JSON}']}}
  two: {{extends: one, environment: {{B: 2}}, command: acme/other}}
"""
    result = init("--from", "c.yml", "two", files={"c.yml": text})
    assert (result.engine, result.model) == ({"image": IMAGE, "env": {"A": "1", "B": "2"}}, {"path": "acme/other"})
    assert init("--from", "c.yml").model == {"path": "acme/big"}
    assert "'two'" in init("--from", "c.yml", "twoo", status=4).said


def test_a_script_that_starts_a_compose_service_is_followed_into_its_file(init):
    text = (
        "services:\n  llm: {image: 'acme/own:${TAG}', entrypoint: vllm serve, command: acme/other, environment: [A=1]}"
    )
    result = init(f"TAG=7 docker compose run --rm -e B=2 llm acme/big {MTP}", files={"compose.yaml": text})
    assert result.engine == {"image": "acme/own:7", "command": ["vllm", "serve"], "env": {"A": "1", "B": "2"}}
    assert (result.model, result.draft) == ({"path": "acme/big"}, DRAFT)
    assert init("TAG=7 docker-compose -f compose.yaml up -d").model == {"path": "acme/other"}


def test_a_manifest_is_the_pods_template(init):
    result = init("--from", "llm.yaml", files=FILES)
    assert result.engine == {
        "image": IMAGE,
        "command": ["vllm", "serve"],
        "context": 4096,
        "tensor_parallel": 2,
        "args": ["--chat-template", "/w/t.jinja"],
        "kubernetes": {"namespace": "serving", "pod": "llm.yaml", "container": "llm/server"},
    }
    assert (result.model, result.draft) == ({"path": "/w/big"}, DRAFT)


def test_a_systemd_unit(init, tmp_path):
    result = init("--from", "llm.service", files=FILES | BESIDE)
    env = {"A": "one two", "B": "2", "K": "2", "SIZES": "-tp 2"}
    assert result.engine == {"command": ["/opt/venv/bin/vllm", "serve"], "tensor_parallel": 2, "env": env}
    assert (result.model, result.draft) == ({"path": f"{tmp_path}/home/big"}, DRAFT)
    assert [name for name in ("ExecStartPre", "LimitNOFILE") if name not in result.said] == []


@pytest.mark.parametrize(
    "unit",
    [
        f"[Service]\nEnvironment=A=1\nExecStart=-/usr/bin/docker run --name %n -e A {IMAGE} acme/big {MTP}",
        f"[Container]\nImage={IMAGE}\nEnvironment=A=1\nExec=acme/big {MTP}",
    ],
)
def test_a_unit_that_starts_a_container(init, unit):
    result = init("--from", "unit", files={"unit": unit})
    assert (result.engine, result.draft) == ({"image": IMAGE, "env": {"A": "1"}}, DRAFT)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_matrix(init, name, encoding):
    clean = init("--from", name, files=FILES | BESIDE, plans=False)
    saved = {name: text.replace("\n", " \r\n").encode(encoding) for name, text in (FILES | BESIDE).items()}
    assert init("--from", name, files=saved, plans=False).tables == clean.tables


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("c.yaml", "services:\n\tllm: {}", "c.yaml, line 2"),
        ("c.yaml", "services:\n  llm:\n    volumes: {a: b}", "c.yaml, service llm: volumes"),
        ("c.yaml", "services:\n  llm: {extends: llm}", "c.yaml"),
        ("c.yaml", f"services:\n  llm: {{build: ., command: [acme/big, --speculative-config, '{JSON}']}}", "image"),
        ("c.yaml", "max-model-len: 4096", "--config"),
        ("d.yaml", "kind: Pod\nspec:\n  containers:\n  - image: {{ .Values.image }}", "d.yaml, line 4"),
        ("d.yaml", "kind: Pod\nspec: {containers: [{args: one}]}", "containers.0.args"),
        ("u.service", "[Service]\nExecStart=vllm serve acme/big\n  --max-model-len=4096", "u.service, line 3"),
        ("u.service", "[Service]\nUser=llm", "ExecStart"),
        ("empty.sh", "", "empty.sh"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(init, name, text, named):
    assert named in init("--from", name, files={name: text}, status=4).said
