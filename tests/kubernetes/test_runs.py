"""Whole runs in a real cluster, as a service account that has only the shipped Role."""

import json
import signal
import sys
from datetime import datetime
from pathlib import Path

import docker_daemon
import pytest
import yaml
from cluster import BUSYBOX, TOY, pod_with, python_pod
from harness import CORE, ONE_WORKLOAD, ROOT, SPECCONFORM, codes, fault, only, read_until, toy_matrix, wait_for

pytestmark = pytest.mark.kubernetes

SECRET = "hf_0123456789abcdef"
OTHER_MODELS = '[models.n]\npath = "/models/n.gguf"\n[models.o]\npath = "/models/o.gguf"'


def toy_in_pods(lab, *tables, pod=None, keys="", engine="", **options):
    (lab.folder / "pod.yaml").write_text(yaml.safe_dump(pod or python_pod()))
    engine += f'\nimage = "{BUSYBOX}"\nkubernetes = {{ pod = "pod.yaml"{keys} }}'
    return toy_matrix(*tables, command=TOY, engine=engine, **options).replace('"toy.gguf"', '"/models/toy.gguf"')


def last_states(states):
    return list({pod["metadata"]["name"]: pod for pod in states}.values())


def test_an_out_of_memory_kill_is_named_and_is_the_engines_fault(lab, namespace):
    pod = python_pod(resources={"limits": {"memory": "64Mi"}})
    hog = json.dumps([TOY[0], "-c", "import time; time.sleep(2); print('loading', flush=True); b'x' * 2**28"])
    run = lab.run(matrix=toy_in_pods(lab, pod=pod, checks=["acceptance"]).replace(json.dumps(TOY), hog))
    result = run.result("good", "acceptance")
    assert (run.status, result["verdict"], len(codes(result))) == (1, "fail", 1)
    assert all(words in result["summary"] + result["details"] for words in ("OOMKilled", "64Mi", "loading"))


def test_three_groups_share_two_gpus_and_waiting_is_not_boot_time(lab, namespace):
    """The servers answer nothing until the test has seen the third one wait."""
    (gate := lab.folder / "gate").mkdir()
    held = ["/bin/sh", "-c", f'until [ -e {gate}/open ]; do sleep 0.2; done; exec "$@"', "sh", *TOY]
    options = {"pod": python_pod(gate), "device": "gpu", "checks": ["acceptance"]}
    matrix = toy_in_pods(lab, OTHER_MODELS, **options)
    stop = namespace.record()
    process = lab.start("-n", "3", matrix=matrix.replace(json.dumps(TOY), json.dumps(held)))

    def waiting():
        return [pod for pod in namespace.ours() if "Insufficient nvidia.com/gpu" in str(pod["status"])]

    wait_for(lambda: len(namespace.running()) == 2 and waiting())
    (third,) = waiting()
    (gate / "open").touch()
    run, states = lab.finish(process), stop()

    outcomes = {(result["case"], result["verdict"]) for result in run.results(check="acceptance")}
    assert (run.status, outcomes) == (0, {(f"toy-{model}-good-k3", "pass") for model in "mno"})
    pod = [pod for pod in states if pod["metadata"]["name"] == third["metadata"]["name"]][-1]
    ended = pod["status"]["containerStatuses"][0]["state"]["terminated"]
    lifetime = datetime.fromisoformat(ended["finishedAt"]) - datetime.fromisoformat(ended["startedAt"])
    args = pod["spec"]["containers"][0]["args"]
    model = {"toy": "m", "n": "n", "o": "o"}[Path(args[args.index("--model") + 1]).stem]
    assert run.server(f"toy-{model}-good-k3")["boots"][0]["seconds"] <= lifetime.total_seconds() + 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_after_a_signal(lab, namespace, number):
    options = {"env": f'TOY_STEP = 1, HF_TOKEN = "{SECRET}"', "engine": "container.trusted = true"}
    process = lab.start(matrix=toy_in_pods(lab, checks=["acceptance"], **options))
    read_until(process, "toy-m-good-k3: acceptance")
    made = namespace.leftovers()
    assert sorted(each["kind"] for each in made) == ["Job", "Pod", "Secret"]
    assert SECRET not in str(made)
    process.send_signal(number)
    lab.finish(process)
    if number == signal.SIGINT:
        assert namespace.leftovers() == []
    wait_for(lambda: not namespace.leftovers())  # which gives up long before the lease would end


def test_a_runner_inside_the_cluster_uses_pod_addresses_and_its_death_removes_the_pod(lab, namespace):
    """Its container ends with all its processes, so only the lease is left to clean up."""
    lab.matrix.write_text(toy_in_pods(lab, env="TOY_STEP = 1", keys=", lease = 10", checks=["acceptance"]))
    command = ["/bin/sh", "-c", '"$@" & until [ -e die ]; do sleep 0.2; done', "sh", *SPECCONFORM, "run", "--out=run"]
    env = [{"name": "HOME", "value": str(lab.folder)}]
    runner = python_pod(ROOT, sys.prefix, lab.folder, command=command, workingDir=str(lab.folder), env=env)
    runner["spec"] |= {"serviceAccountName": "specconform", "restartPolicy": "Never"}
    namespace.apply(runner)
    wait_for(lambda: namespace.running())
    wait_for(lambda: "toy-m-good-k3: acceptance" in namespace.kubectl("logs", "serving"))
    assert not json.loads((lab.folder / "run/servers/toy-m-good-k3/server.json").read_text()).get("forwarded")
    wait_for(lambda: namespace.ours("jobs")[0]["spec"]["activeDeadlineSeconds"] > 20)
    assert len(namespace.running()) == 1
    (lab.folder / "die").touch()
    wait_for(lambda: not namespace.leftovers())


def test_through_a_port_forward_clocks_warn_and_counts_still_gate(lab, namespace):
    tables = "[checks.speedup]\nmin_ratio = 20"
    options = {"keys": ', connect = "port-forward"', "drafts": {"bad": fault("collapsed_acceptance")}}
    run = lab.run(matrix=toy_in_pods(lab, tables, checks=["acceptance", "speedup"], **options))
    assert (run.status, run.outcomes("bad")) == (1, {"acceptance": "fail"})
    assert run.results("bad", "speedup", "warn")[0]["verdict"] != "pass"
    assert run.server("toy-m-bad-k3")["forwarded"]


def test_an_eviction_is_an_error_and_a_resume_fills_it_in(lab, namespace):
    (gate := lab.folder / "gate").mkdir()
    slow = ["/bin/sh", "-c", f'[ -e {gate}/fast ] || export TOY_STEP=1; exec "$@"', "sh", *TOY]
    matrix = toy_in_pods(lab, pod=python_pod(gate), checks=["acceptance"]).replace(json.dumps(TOY), json.dumps(slow))
    process = lab.start(matrix=matrix)
    read_until(process, "toy-m-good-k3: acceptance")
    name = namespace.running()[0]["metadata"]["name"]
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    namespace.kubectl(
        "create", "--raw", f"/api/v1/namespaces/{namespace.name}/pods/{name}/eviction", "-f", "-", stdin=eviction
    )
    result = lab.finish(process).result("good", "acceptance")
    assert (result["verdict"], result["findings"], "was evicted" in result["summary"]) == ("error", [], True)
    (gate / "fast").touch()
    assert lab.run("--resume", "run", out=None).status == 0


# Last, so that its clocks have the machine to themselves.
@pytest.mark.engine
def test_a_real_server_passes_the_core_checks_in_pods_of_a_production_deployment(lab, namespace, registry):
    digest, image = registry.push_llama_server("b9222"), f"{registry.repository}:b9222"
    model, probe = docker_daemon.model_file(), {"httpGet": {"path": "/none", "port": 8080}, "periodSeconds": 1}
    pod = pod_with(
        model.parent,
        image=f"{registry.repository}:b8646",
        imagePullPolicy="Always",
        args=["--spec-type", "ngram-simple"],
        env=[{"name": "OMP_THREAD_LIMIT", "value": "1"}],
        envFrom=[{"configMapRef": {"name": "serving"}}],
        livenessProbe=probe,
    )
    pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] = "/models"
    labels = {"app": "serving"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}}
    named = {"apiVersion": "v1", "metadata": {"name": "serving"}}
    service = named | {"kind": "Service", "spec": {"selector": labels, "ports": [{"port": 8080}]}}
    namespace.apply(named | {"kind": "ConfigMap", "data": {"LLAMA_ARG_MODEL_DRAFT": "/none.gguf", "KEPT": "1"}})
    deployment = named | {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}
    (lab.folder / "serving.yaml").write_text(yaml.safe_dump_all([service, deployment]))
    matrix = f"""
profile = "quick"
device = "cpu"
{ONE_WORKLOAD}
engines.llamacpp = {{ image = "{image}", context = 512, kubernetes.pod = "serving.yaml" }}
models.q8.path = "/models/{model.name}"
drafts.ngram = {{ method = "ngram", k = 4 }}
"""
    stop = namespace.record()
    process = lab.start(matrix=matrix + only(*CORE))
    wait_for(lambda: namespace.running() or process.poll() is not None)
    registry.push("b9222", {}, Entrypoint=["/bin/sh", "-c", "exit 1"])  # the tag moves between the arms
    read_until(process, "llamacpp-q8-baseline: memory")
    run, pods = lab.finish(process), last_states(stop())

    assert (run.status, run.outcomes("ngram")) == (0, dict.fromkeys(CORE, "pass"))
    assert run.result("ngram", "memory")["figures"]["peak_bytes"] > model.stat().st_size
    for server in map(run.server, ("llamacpp-q8-ngram-k4", "llamacpp-q8-baseline")):
        assert {boot["image"] for boot in server["boots"]} == {f"{registry.repository}@{digest}"}
        assert (server["hardware"]["node"], server["hardware"]["cores"] > 0) == ("node", True)
        assert not server.get("forwarded")
        assert "server is listening" in (run.folder / server["boots"][0]["log"]).read_text()
    baseline = pods[1]["spec"]
    assert "'values': ['node']" in str(baseline["affinity"])
    assert "ngram" not in str(baseline) and "KEPT" in str(baseline) and "LLAMA_ARG" not in str(baseline)
    assert all("app" not in pod["metadata"]["labels"] and "kube-api-access" not in str(pod["spec"]) for pod in pods)
