"""Pods that cannot start, or cannot be read, in a real cluster. They use the launcher alone, which is quicker."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from cluster import BUSYBOX, pod_with
from harness import wait_for

from specconform._base.errors import SetupError
from specconform._base.secrets import Redactor
from specconform._client.control import ControlClient
from specconform._evidence.run import NOT_READ
from specconform._matrix.matrix import Matrix
from specconform._runner import plan
from specconform.launchers.kubernetes.launcher import KubernetesLauncher
from specconform.launchers.log import Log

pytestmark = pytest.mark.kubernetes

SECRET = "hf_0123456789abcdef"
IDLE = "trap exit TERM; sleep 600 & wait"


@pytest.fixture
def start(tmp_path, namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig))

    @contextlib.contextmanager
    def start(script=IDLE, *, spec=None, image=BUSYBOX, shell="/bin/sh", keys="", engine="", **container):
        pod = pod_with(image=image, **container)
        (tmp_path / "pod.json").write_text(json.dumps(pod | {"spec": pod["spec"] | (spec or {})}))
        command = json.dumps([shell, *(["sh"] if "busybox" in shell else []), "-c", script, "sh"])
        (tmp_path / "matrix.toml").write_text(
            f'device = "cpu"\n[engines.vllm]\nimage = "{image}"\ncommand = {command}\n{engine}\n'
            f'kubernetes = {{ pod = "pod.json"{keys} }}\n'
            '[models.m]\npath = "/models/m"\n[drafts.d]\nmethod = "mtp"\nk = 2'
        )
        matrix, launcher = Matrix.load(tmp_path / "matrix.toml"), KubernetesLauncher()
        adapter, log = plan.speculative(matrix, *matrix.cases.values()), Log(tmp_path / "boot.log", Redactor())
        launcher.stage(adapter, print)
        with launcher.reserve(0, print), launcher.start(adapter, log, cold=False) as instance:
            yield instance, log

    return start


def refusal(start, **options):
    with pytest.raises(SetupError) as raised, start(**options):
        pass
    return str(raised.value)


def test_a_failed_pull_is_not_the_engines_fault(start, registry):
    assert "could not pull its image" in refusal(start, image=f"{registry.repository}:none")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"spec": {"nodeSelector": {"pool": "none"}}, "keys": ", pending = 5"},
            ("be scheduled", "node affinity/selector"),
        ),
        ({"spec": {"toleration": []}}, ("pod.json", "toleration")),
        ({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "a"}}}]}, ('secret "hub"',)),
        ({"shell": "/bin/none"}, ("could not run its command", "/bin/none")),
        (
            {"spec": {"initContainers": [{"name": "fetch", "image": BUSYBOX, "command": ["ls", "/bucket"]}]}},
            ("init container fetch", "/bucket"),
        ),
    ],
)
def test_nor_is_a_pod_that_cannot_start(start, options, words):
    said = refusal(start, **options)
    assert all(each in said for each in words), said


def test_the_role_is_of_no_use_in_another_namespace(start):
    assert "bind the Role" in refusal(start, keys=', namespace = "default"')


def test_a_model_that_is_not_in_the_pod_is_not_the_engines_fault(start):
    with start('ls "$1"') as (instance, _):
        wait_for(instance.exit_reason)
        assert instance._lost().startswith("/models/m is not in the pod")


def test_secrets_reach_the_server_and_not_its_log(start, namespace):
    namespace.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"}, "stringData": {"HUB": SECRET}})
    script = f'echo "$HUB ${{#HUB}} $*"; {IDLE}'
    engine = 'args = ["--api-key", "key-in-args"]\ncontainer.trusted = true'
    with start(script, engine=engine, envFrom=[{"secretRef": {"name": "hub"}}]) as (_, log):
        said = wait_for(log.tail)
        assert said.startswith(f"*** {len(SECRET)} /models/m") and said.endswith("--api-key ***")


def test_an_image_without_a_shell_runs_and_its_memory_is_said_to_be_unread(start, registry):
    registry.push("bare", {}, tools=())
    script = "trap exit TERM; /bin/busybox sleep 600 & wait"
    with start(script, image=f"{registry.repository}:bare", shell="/bin/busybox") as (instance, _):
        assert (instance.memory_source, instance.memory().used) == (f"{NOT_READ}: the image has no sh", 0)
        assert instance.exit_reason() is None


def test_a_port_forward_survives_refused_and_abandoned_connections(start):
    script = f"until [ -e /tmp/go ]; do sleep 0.1; done; seq 99999 >/tmp/page; httpd -p 8000 -h /tmp; {IDLE}"
    with (
        start(script, keys=', connect = "port-forward"') as (instance, _),
        httpx.Client(trust_env=False, timeout=120) as http,
    ):
        with pytest.raises(httpx.TransportError):
            http.get(instance.url)
        instance._streams.execute("server", "touch /tmp/go", print).result()
        wait_for(lambda: ControlClient(instance.url, None, 60).status("/page") == 200)
        with ThreadPoolExecutor(8) as pool:
            pages = set(pool.map(lambda _: http.get(f"{instance.url}/page").text, range(8)))
        assert pages == {"".join(f"{number}\n" for number in range(1, 100000))}
        assert instance._lost() is None
