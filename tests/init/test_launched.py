"""What init writes, as the launchers turn it into a pod or a container for each arm. No cluster or daemon is needed."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from specconform._matrix.matrix import Matrix
from specconform._runner import plan
from specconform.launchers.docker import launcher as docker
from specconform.launchers.docker import request
from specconform.launchers.kubernetes import manifest, template

IMAGE = "vllm/vllm-openai:v0.35.0"
JSON = '{"method":"mtp","num_speculative_tokens":2}'
SERVE = f"vllm serve /w/big -sc '{JSON}'"
SECRET = "hunter2hunter2"


def deployment(script=SERVE, env=None, name="llm", namespace=None, **keys):
    container = {
        "name": "server",
        "image": IMAGE,
        "command": ["sh", "-c", script],
        "env": [{"name": name, "value": value} for name, value in (env or {}).items()],
        "volumeMounts": [{"name": "weights", "mountPath": "/w"}, {"name": "config", "mountPath": "/etc/llm"}],
    }
    volumes = [
        {"name": "weights", "persistentVolumeClaim": {"claimName": "weights"}},
        {"name": "config", "configMap": {"name": "settings" if namespace else name}},
    ]
    spec = {"template": {"spec": {"containers": [container | keys], "volumes": volumes}}}
    return {"kind": "Deployment", "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def adopt(init, *objects, workload=()):
    return init("--from", "llm.yaml", *workload, files={"llm.yaml": yaml.safe_dump_all(objects)})


def arms():
    matrix = Matrix.load(Path("specconform.toml"))
    (case,) = matrix.cases.values()
    return plan.speculative(matrix, case), plan.baseline(matrix, case)


def pods():
    for arm in arms():
        found = template.load(arm.deployment.engine.kubernetes, IMAGE)
        pod = manifest.build("p", found, arm, manifest.Placement(IMAGE), {}, cold=True).manifest
        (container,) = pod["spec"]["containers"]
        assert SECRET not in json.dumps(pod)
        yield container | {"env": {each["name"]: each.get("value") for each in container["env"]}}


def test_a_manifests_variables_stay_under_the_rules_for_a_template(init):
    env = {"VLLM_CACHE_ROOT": "/w/compiled", "VLLM_SPEC_MODE": "1", "BACKEND": "old", "BACKEND_TOKEN": SECRET}
    result = adopt(init, deployment(f"export TUNED=1; {SERVE} -tp 2", env))
    assert (result.engine["env"], "BACKEND_TOKEN" in result.said) == ({"TUNED": "1"}, False)
    Path("llm.yaml").write_text(Path("llm.yaml").read_text().replace("value: old", "value: new"))
    speculative, baseline = pods()
    assert speculative["env"]["VLLM_CACHE_ROOT"].startswith("/specconform/caches")
    assert (speculative["env"]["BACKEND"], speculative["env"].pop("VLLM_SPEC_MODE")) == ("new", "1")
    assert speculative["resources"] == {"limits": {"nvidia.com/gpu": "2"}}
    assert speculative["args"][-2] == "--speculative-config"
    assert baseline == speculative | {"args": speculative["args"][:-2]}


@pytest.mark.parametrize("line", ["HF_TOKEN=$(cat /run/hub)", "LD_LIBRARY_PATH=/w/lib:$LD_LIBRARY_PATH", "A=$(uname)"])
def test_a_variable_of_a_pods_script_that_is_lost_is_named(init, line):
    assert f"Left out {line.partition('=')[0]}" in adopt(init, deployment(f"export {line}; {SERVE}")).said


@pytest.mark.parametrize("apart", [False, True])
def test_each_workload_reads_its_own_config_map(init, apart):
    objects = []
    for name, length in ("live", 32768), ("trial", 4096):
        metadata = {"name": "settings", "namespace": name} if apart else {"name": name}
        objects.append({"kind": "ConfigMap", "metadata": metadata, "data": {"c.yaml": f"max-model-len: {length}"}})
        objects.append(deployment(f"{SERVE} --config /etc/llm/c.yaml", name=name, namespace=metadata.get("namespace")))
    assert adopt(init, *objects, workload=["live"]).engine["context"] == 32768


def test_a_config_map_that_is_elsewhere_is_named(init):
    workload = deployment(SERVE + " -tp ${TP:-1}", envFrom=[{"configMapRef": {"name": "sizes"}}])
    assert "ConfigMap sizes" in adopt(init, workload).said


def test_relative_files_are_found_without_the_cd(init):
    flags = "--chat-template t.jinja --tokenizer acme/big --dtype auto"
    adopt(init, deployment(f"cd /app && .venv/bin/{SERVE} {flags}"))
    speculative, _ = pods()
    assert speculative["command"] == ["/app/.venv/bin/vllm", "serve"]
    assert speculative["args"][-6:] == flags.replace("t.jinja", "/app/t.jinja").split()


def test_llama_cpp_in_a_pod_keeps_its_variables_and_cards(init):
    env = {"LLAMA_ARG_CACHE_TYPE_K": "q8_0", "LLAMA_ARG_SPEC_TYPE": "draft-mtp", "LLAMA_ARG_MODEL": "/w/big.gguf"}
    adopt(init, deployment("/app/llama-server -ngl 99", env, resources={"limits": {"amd.com/gpu": 2}}))
    speculative, baseline = pods()
    assert ("draft-mtp" in speculative["args"], "draft-mtp" in json.dumps(baseline)) == (True, False)
    assert speculative["env"]["LLAMA_ARG_CACHE_TYPE_K"] == baseline["env"]["LLAMA_ARG_CACHE_TYPE_K"] == "q8_0"
    assert baseline["resources"] == {"limits": {"amd.com/gpu": "2"}}


def test_a_compose_service_becomes_the_same_container_for_both_arms(init, tmp_path, monkeypatch):
    service = {
        "image": IMAGE,
        "command": f"/w/big --chat-template /t.jinja --download-dir /w/hub -sc '{JSON}'",
        "environment": {"TUNED": "1", "BACKEND_TOKEN": SECRET},
        "volumes": ["./weights:/w", "./t.jinja:/t.jinja"],
        "shm_size": "2g",
    }
    files = {"compose.yaml": json.dumps({"services": {"llm": service}}), "weights/big/config.json": "{}", "t.jinja": ""}
    result = init("--from", "compose.yaml", files=files)
    assert SECRET not in result.text + result.said and "--download-dir" in result.said
    for module in docker, request:
        monkeypatch.setattr(module, "image_settings", lambda _: {"Entrypoint": ["vllm", "serve"]})
    monkeypatch.setattr(request.Daemon, "ask", lambda: SimpleNamespace(podman=None, rootless=False))
    monkeypatch.setattr(docker, "ServerContainer", lambda wanted, *_: wanted)
    (launcher := docker.DockerLauncher()).image = IMAGE
    speculative, baseline = (launcher._launch(arm, 8000, None, None)[0] for arm in arms())
    mounts = {mount["Target"]: mount["ReadOnly"] for mount in baseline["HostConfig"]["Mounts"]}
    assert mounts == {f"{tmp_path}/weights/big": True, f"{tmp_path}/t.jinja": True}
    assert (baseline["Cmd"][0], baseline["Cmd"][-1]) == (f"{tmp_path}/weights/big", f"{tmp_path}/t.jinja")
    assert ("TUNED=1" in baseline["Env"], baseline["HostConfig"]["ShmSize"]) == (True, 2**31)
    at = speculative["Cmd"].index("--speculative-config")
    del speculative["Cmd"][at : at + 2]
    assert speculative == baseline and SECRET not in json.dumps(baseline)


def test_a_scripts_compile_cache_does_not_warm_the_cold_boot(init):
    result = init(f"TRITON_CACHE_DIR=/srv/triton A=1 {SERVE}")
    assert (result.engine["env"], "TRITON_CACHE_DIR" in result.said) == ({"A": "1"}, True)


COMPOSE = json.dumps({"services": {"llm": {"image": IMAGE, "command": "acme/big"}}})


@pytest.mark.parametrize(
    ("name", "text", "beside"),
    [
        ("compose.yaml", COMPOSE, "compose.override.yml"),
        ("llm.yaml", yaml.safe_dump(deployment()), "kustomization.yaml"),
        ("llm.service", "[Service]\nExecStart=vllm serve acme/big", "llm.service.d/override.conf"),
    ],
)
def test_a_file_that_overrides_the_recipe_is_named(init, name, text, beside):
    assert beside not in init("--from", name, files={name: text}).said
    assert beside in init("--from", name, files={beside: ""}).said


def test_compose_up_with_an_override_file_is_refused(init):
    files = {"compose.yaml": COMPOSE, "compose.override.yaml": ""}
    assert "compose.override.yaml" in init("docker compose up", files=files, status=4).said
    assert init("docker compose -f compose.yaml up").model == {"path": "acme/big"}
