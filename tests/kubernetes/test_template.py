"""From the user's manifest to the pod of one server, with no cluster."""

import json
import os

import pytest
import yaml
from harness import ROOT

from specconform._base.errors import InputError
from specconform._matrix.matrix import Matrix
from specconform._runner import plan, validation
from specconform.launchers.kubernetes import manifest, template

SECRET = "hf_0123456789abcdef"
PRODUCTION = """
apiVersion: v1
kind: Service
metadata: {name: serving}
spec: {selector: {app: serving}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: serving, namespace: production, creationTimestamp: 2026-01-01T00:00:00Z}
spec:
  template:
    metadata:
      creationTimestamp: null
      labels: {app: serving}
      annotations: {prometheus.io/scrape: "true", gke-gcsfuse/volumes: "true"}
    spec:
      subdomain: serving
      hostIPC: true
      hostNetwork: true
      automountServiceAccountToken: true
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      imagePullSecrets: [{name: registry}]
      containers:
        - {name: proxy, image: envoy}
        - name: vllm
          image: docker.io/vllm/vllm-openai:v0.23.0
          command: [sh, -c]
          args: ['vllm serve /models/m --speculative-config {"method": "mtp"}']
          ports: [{containerPort: 5557}, {name: http, containerPort: 8200, hostPort: 80}]
          readinessProbe: {httpGet: {path: /health, port: http}}
          livenessProbe: {httpGet: {path: /health, port: http}}
          lifecycle: {postStart: {exec: {command: [warm-up]}}}
          env:
            - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
            - {name: WORKERS, value: 4}
            - {name: FAST_PATH, value: "1"}
            - {name: VLLM_SPEC_MODE, value: "1"}
            - {name: CUDA_VISIBLE_DEVICES, value: "0"}
          resources: {requests: {nvidia.com/gpu: 4}, limits: {nvidia.com/gpu: 4, memory: 64Gi}}
          securityContext: {privileged: true, capabilities: {add: [SYS_ADMIN]}, seccompProfile: {type: Unconfined}}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: scratch, mountPath: /scratch}
            - {name: runtime, mountPath: /runtime}
            - {name: identity, mountPath: /identity}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: models}}
        - {name: scratch, hostPath: {path: /mnt/scratch}}
        - {name: runtime, hostPath: {path: /run/containerd}}
        - {name: identity, projected: {sources: [{serviceAccountToken: {path: token}}]}}
"""
SPEC = {"containers": [{"name": "server"}], "nodeSelector": {"pool": "gpu"}}


@pytest.fixture
def load(tmp_path):
    def load(text=PRODUCTION, engine="", keys="", image="vllm/vllm-openai:v0.26.0", kind="vllm", path="/models/m"):
        (tmp_path / "pod.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        (tmp_path / "matrix.toml").write_text(
            f'profile = "quick"\n[engines.{kind}]\nimage = "{image}"\n'
            f'kubernetes = {{ pod = "pod.yaml"{keys} }}\n{engine}\n'
            f'[models.m]\npath = "{path}"\n[drafts.d]\nmethod = "mtp"\nk = 2\nenv.FAST_PATH = "2"\n'
        )
        validation.validate(matrix := Matrix.load(tmp_path / "matrix.toml"))
        return matrix

    return load


def built(matrix, arm=plan.speculative, *, cold=False, node=None):
    (case,) = matrix.cases.values()
    found = template.load(case.engine.kubernetes, case.engine.image)
    return manifest.build(
        "p", found, arm(matrix, case), manifest.Placement(case.engine.image, node=node), {}, cold=cold
    )


def server(pod):
    (container,) = pod.manifest["spec"]["containers"]
    return container


def env(pod):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in server(pod)["env"]}


def mounts(pod):
    return {each["mountPath"]: each.get("readOnly", False) for each in server(pod)["volumeMounts"]}


def test_volumes_tolerations_and_secrets_apply_and_ties_to_production_do_not(load):
    matrix = load(engine="tensor_parallel = 2", keys=', labels.team = "gate"')
    pod = built(matrix)
    spec, metadata = pod.manifest["spec"], pod.manifest["metadata"]
    assert metadata["labels"] == {"team": "gate", manifest.LABEL: "p"}
    assert "gke-gcsfuse/volumes" in metadata["annotations"] and "prometheus.io/scrape" not in metadata["annotations"]
    assert {"tolerations", "imagePullSecrets"} <= spec.keys() and "subdomain" not in spec
    assert not {"readinessProbe", "livenessProbe", "lifecycle"} & server(pod).keys()
    assert server(pod)["resources"] == {"requests": {}, "limits": {"memory": "64Gi", "nvidia.com/gpu": "2"}}
    assert (server(pod)["command"], server(pod)["args"][0]) == ([], "/models/m")
    assert (server(pod)["ports"], "8200" in server(pod)["args"]) == ([{"containerPort": 8200}], True)
    assert env(pod)["HF_TOKEN"] == {"secretKeyRef": {"name": "hub", "key": "token"}}
    assert all(each in pod.notes[0] for each in ("labels", "livenessProbe", "proxy", "CUDA_VISIBLE_DEVICES"))
    assert list(validation.missing(matrix, *matrix.cases.values())) == []  # /models/m is not on this machine


def test_the_templates_speculation_does_not_reach_the_baseline(load):
    speculative, baseline = (built(load(), arm) for arm in (plan.speculative, plan.baseline))
    assert env(speculative).keys() - {"HF_TOKEN"} == {"WORKERS", "FAST_PATH", "VLLM_SPEC_MODE"}
    assert (env(speculative)["FAST_PATH"], env(baseline).keys(), env(baseline)["WORKERS"]) == (
        "2",
        {"HF_TOKEN", "WORKERS"},
        "4",
    )
    assert "speculative" not in json.dumps(baseline.manifest)


def test_an_untrusted_image_gets_no_token_and_no_added_privileges(load):
    pod = built(load())
    assert pod.manifest["spec"]["automountServiceAccountToken"] is False
    assert not {"hostIPC", "hostNetwork"} & pod.manifest["spec"].keys()
    assert server(pod)["securityContext"] == {"allowPrivilegeEscalation": False, "capabilities": {}}
    assert mounts(pod) == {"/models": False, "/scratch": True, "/dev/shm": False}
    assert all(each in pod.notes[1] for each in ("privileged", "SYS_ADMIN", "/mnt/scratch", "identity", "runtime"))

    trusted = built(load(engine="container.trusted = true"))
    assert server(trusted)["securityContext"]["privileged"] and trusted.manifest["spec"]["hostIPC"]
    assert {"/identity", "/runtime"} <= mounts(trusted).keys() and len(trusted.notes) == 1


@pytest.mark.parametrize("flag", ["--api-key", "--api-ke"])
def test_secret_values_are_in_no_pod_spec(load, monkeypatch, flag):
    monkeypatch.setenv("PASSED", "passed-on-value")
    text = PRODUCTION.replace("{name: WORKERS, value: 4}", "{name: S3_PASSWORD, value: in-the-template}")
    engine = f'env.HF_TOKEN = "{SECRET}"\nargs = ["{flag}", "key-in-args"]\n'
    pod = built(load(text, engine + 'container = { trusted = true, pass_env = ["PASSED"] }'))
    values = {SECRET, "key-in-args", "in-the-template", "passed-on-value"}
    assert set(pod.secret.values()) == values and not any(value in json.dumps(pod.manifest) for value in values)
    reference = env(pod)[server(pod)["args"][-1].strip("$()")]["secretKeyRef"]
    assert (reference["name"], pod.secret[reference["key"]]) == ("p", "key-in-args")


def test_a_cold_boot_has_empty_compile_caches_and_keeps_the_hubs(load):
    cold = env(built(load(), cold=True))
    assert cold["VLLM_CACHE_ROOT"].startswith("/specconform/caches") and "XDG_CACHE_HOME" not in cold
    assert "VLLM_CACHE_ROOT" not in env(built(load(engine="keep_compile_cache = true"), cold=True))


@pytest.mark.parametrize(
    "document",
    [
        {"kind": "Pod", "spec": SPEC | {"nodeName": "old", "priority": 0}, "status": {}},
        *({"kind": kind, "spec": {"template": {"spec": SPEC}}} for kind in ("Deployment", "Job", "StatefulSet")),
        {"kind": "List", "items": [{"kind": "Secret"}, {"kind": "Pod", "spec": SPEC}]},
    ],
)
def test_each_kind_of_workload_gives_the_same_pod_however_it_was_saved(load, document):
    clean = built(load(json.dumps({"kind": "Pod", "spec": SPEC}))).manifest
    text = f"---\n# saved on Windows\n{yaml.safe_dump(document)}---\n".replace("\n", "\r\n")
    for saved in text.encode("utf-8-sig"), text.encode("utf-16"), json.dumps(document, indent="\t"):
        assert built(load(saved)).manifest == clean


def test_a_stateful_sets_claims_become_volumes_of_the_pod(load):
    claims = [{"metadata": {"name": "cache"}, "spec": {"storageClassName": "fast"}}]
    pod = built(
        load(json.dumps({"kind": "StatefulSet", "spec": {"template": {"spec": SPEC}, "volumeClaimTemplates": claims}}))
    )
    assert pod.manifest["spec"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"]["spec"] == claims[0]["spec"]


def test_a_node_is_asked_for_through_the_scheduler(load):
    spec = built(load(json.dumps({"kind": "Pod", "spec": SPEC | {"nodeName": "gpu-1"}}))).manifest["spec"]
    assert "nodeName" not in spec and "['gpu-1']" in str(spec["affinity"])


TWO = "kind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: a}, {name: b}]}"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"text": f"kind: Pod\nspec:\n  token: {SECRET}: x"}, "pod.yaml, line 3"),
        ({"text": "kind: Pod\nspec:\n  image: {{ .Values.image }}"}, "pod.yaml, line 3"),
        ({"text": "kind: Service"}, "kind is Pod"),
        ({"text": ""}, "kind is Pod"),
        ({"text": "kind: Job\nspec: {template: {spec: {containers: [{name: a, env: {A: 1}}]}}}"}, "containers.0.env"),
        ({"text": TWO}, "p/a, p/b"),
        ({"text": TWO, "keys": ', container = "c"'}, "no container 'c'"),
        ({"keys": ', namespace = "My Team"'}, "kubernetes.namespace"),
        ({"image": "stranger/vllm:1"}, "the secret hub"),
        ({"engine": f'env.HF_TOKEN = "{SECRET}"'}, "HF_TOKEN holds a secret"),
        ({"engine": 'container = { trusted = true, mounts = ["/a:/b"] }'}, "container.mounts"),
        ({"kind": "llamacpp", "image": "vllm/vllm-openai", "path": "org/model"}, "models.m.path"),
    ],
)
def test_bad_input_is_refused_before_any_boot(load, options, words):
    with pytest.raises(InputError) as raised:
        load(**options)
    assert words in str(raised.value) and "matrix.toml, line" in str(raised.value) and SECRET not in str(raised.value)


def test_container_picks_one_of_several(load):
    assert built(load(TWO, keys=', container = "p/b"')).container == "b"


def test_the_example_is_a_valid_matrix():
    validation.validate(matrix := Matrix.load(ROOT / "examples/kubernetes/specconform.toml"))
    assert [list(validation.missing(matrix, case)) for case in matrix.cases.values()] == [[], []]


@pytest.mark.parametrize("extra", [False, True])
def test_without_the_extra_or_a_cluster_the_run_says_so(lab, load, extra):
    load()
    (lab.folder / "sitecustomize.py").write_text("" if extra else "import sys; sys.modules['lightkube'] = None")
    env = {"PYTHONPATH": str(lab.folder), "KUBECONFIG": os.devnull, "KUBERNETES_SERVICE_HOST": ""}
    run = lab.run("--matrix", "matrix.toml", "-k", "identity", env=env)
    words = "set KUBECONFIG" if extra else "specconform[kubernetes]"
    assert (run.verdict["verdict"], words in run.output, "Traceback" in run.output) == ("error", True, False)
