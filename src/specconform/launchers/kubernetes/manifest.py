"""Makes the pod of one server from the user's template. It needs no cluster."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from specconform._matrix.kubernetes import Kubernetes
from specconform.engines.engine import Engine
from specconform.launchers.kubernetes import privileges, variables
from specconform.launchers.kubernetes.template import Object, Template, gpu_resources
from specconform.launchers.reaper import GRACE_SECONDS

LABEL = "specconform/server"
ADDRESS = "0.0.0.0"
_DEFAULT_PORT = 8000
_GPU = "nvidia.com/gpu"
_CACHES = Path("/specconform/caches")
_PROBES = ("readinessProbe", "startupProbe", "livenessProbe")
# Left in, these would end the server, delay it, show it to other pods, or let it see theirs.
_OF_A_DEPLOYMENT = (
    *("activeDeadlineSeconds", "readinessGates", "schedulingGates"),
    *("hostname", "subdomain", "hostPID", "shareProcessNamespace"),
)
_FILLED_IN_BY_THE_CLUSTER = ("priority", "preemptionPolicy", "overhead", "ephemeralContainers")
_FOREIGN_ANNOTATIONS = (
    "prometheus.io/",
    "kubectl.kubernetes.io/",
    "consul.hashicorp.com/",
    "cni.projectcalico.org/",
    "container.apparmor.security.beta.kubernetes.io/",
)
_STAY = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


@dataclass(frozen=True)
class Placement:
    """What the first server of a group settles for the others."""

    image: str
    pull_policy: str | None = None
    node: str | None = None
    preferred_node: str | None = None


@dataclass
class ServerPod:
    name: str
    manifest: Object
    container: str
    port: int
    gpus: int
    command: list[str]  # this and the next are for reports
    env: dict[str, str]
    secret: dict[str, str]  # the data of the Secret that has the pod's name
    notes: list[str] = field(default_factory=list)


def settings_of(engine: Engine) -> Kubernetes:
    return engine.deployment.engine.kubernetes or Kubernetes()


def build(
    name: str, template: Template, engine: Engine, placement: Placement, sources: variables.Sources, *, cold: bool
) -> ServerPod:
    settings, own = settings_of(engine), engine.deployment.engine
    spec, container = copy.deepcopy(template.spec), copy.deepcopy(template.container)
    port, gpus = _port(container), engine.gpu_count() if engine.deployment.device == "gpu" else 0
    left_out = list(_detach(template, spec, container))
    _place(spec, placement)
    _ask_for_gpus(container, gpus)

    if all(mount["mountPath"].rstrip("/") != "/dev/shm" for mount in container.get("volumeMounts", ())):
        _mount(spec, container, "shm", "/dev/shm", {"medium": "Memory", "sizeLimit": str(own.container.shared_memory)})
    env = {} if gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}  # or a CUDA image gets every GPU of its node
    if cold and not own.keep_compile_cache and _keeps_files(spec, container):
        _mount(spec, container, "caches", str(_CACHES), {})
        env |= engine.caches_in(_CACHES)
        env.pop("XDG_CACHE_HOME", None)  # the hub's cache would move with it
    env |= engine.environment()

    vault, passed = variables.Vault(name, engine._secrets()), variables.passed(engine)
    inherited = variables.of_template(container, sources)
    withheld = [each for each in inherited if variables.is_withheld(each, engine, settings)]
    left_out += [f"the variable {each}" for each in withheld if each not in {*env, *settings.draft_variables}]
    entries = {each: entry for each, entry in inherited.items() if each not in withheld}
    entries |= {each: {"value": value} for each, value in (passed | env).items()}
    command = engine.command(ADDRESS, str(port))
    words, for_words = vault.arguments(command)
    entry_point = len(own.command or ())
    container.pop("envFrom", None)
    container |= {
        "image": placement.image,
        "command": words[:entry_point],
        "args": words[entry_point:],
        "env": [*(vault.variable(each, entry, secret=each in passed) for each, entry in entries.items()), *for_words],
        "ports": [{"containerPort": port}],
    }
    if placement.pull_policy:
        container["imagePullPolicy"] = placement.pull_policy
    for helper in (each for each in spec.get("initContainers", ()) if "env" in each):
        helper["env"] = [vault.variable(entry["name"], entry) for entry in helper["env"]]

    notes = [f"the pods leave out these parts of {settings.pod}: {'; '.join(left_out)}"] if left_out else []
    if own.container.trusted:
        _grant(spec, container, engine)
    elif taken := list(privileges.remove(spec, container)):
        notes.append(f"without container.trusted = true, the image does not get: {'; '.join(taken)}")
    spec |= {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": GRACE_SECONDS}
    spec.setdefault("enableServiceLinks", False)  # a Service named after the engine would set its own variables
    annotations = {key: value for key, value in _annotations(template).items() if not _is_foreign(key)}
    metadata = {"name": name, "labels": settings.labels | {LABEL: name}, "annotations": annotations | _STAY}
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    return ServerPod(name, manifest, container["name"], port, gpus, command, env, vault.data, notes)


def _annotations(template: Template) -> Object:
    return dict(template.metadata.get("annotations", {}))


def _is_foreign(annotation: str) -> bool:
    return annotation.startswith(_FOREIGN_ANNOTATIONS)


def _detach(template: Template, spec: Object, container: Object) -> Iterator[str]:
    """Takes out what ties a pod to its deployment, and yields its names."""
    if template.metadata.get("labels"):
        yield "labels"  # by which Services and controllers find their pods
    yield from (f"the annotation {key}" for key in _annotations(template) if _is_foreign(key))
    yield from (key for key in (*_PROBES, "lifecycle", "restartPolicy") if container.pop(key, None))
    yield from (key for key in _OF_A_DEPLOYMENT if spec.pop(key, None))
    others = (each["name"] for each in spec.get("containers", ()) if each["name"] != container["name"])
    yield from (f"the container {name}" for name in others)
    for key in _FILLED_IN_BY_THE_CLUSTER:
        spec.pop(key, None)


def _port(container: Object) -> int:
    """The template's own, which its network policies allow."""
    ports = {each.get("name"): each.get("containerPort") for each in reversed(container.get("ports", ()))}
    checks = (container.get(key, {}).get(kind, {}) for key in _PROBES for kind in ("httpGet", "tcpSocket"))
    probed = (ports.get(check["port"], check["port"]) for check in checks if "port" in check)
    declared = (each.get("containerPort") for each in container.get("ports", ()))
    return next((port for port in (*probed, *declared) if isinstance(port, int)), _DEFAULT_PORT)


def _place(spec: Object, placement: Placement) -> None:
    """By affinity, since `nodeName` would bypass the scheduler and its count of GPUs."""

    def named(node: str) -> Object:
        return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}

    given = spec.pop("nodeName", None)
    if node := placement.node or given:
        # The template's own terms have already chosen this node.
        wanted: Object = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [named(node)]}}
    elif node := placement.preferred_node:
        wanted = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": named(node)}]}
    else:
        return
    spec.setdefault("affinity", {}).setdefault("nodeAffinity", {}).update(wanted)


def _ask_for_gpus(container: Object, count: int) -> None:
    kinds, resources = gpu_resources(container), container.setdefault("resources", {})
    for key, kind in ((key, kind) for key in ("limits", "requests") for kind in kinds):
        resources.get(key, {}).pop(kind, None)
    if count and (kinds or not resources.get("claims")):  # a claim brings its own devices
        resources.setdefault("limits", {})[kinds[0] if kinds else _GPU] = str(count)


def _mount(spec: Object, container: Object, name: str, path: str, empty_dir: Object) -> None:
    spec.setdefault("volumes", []).append({"name": f"specconform-{name}", "emptyDir": empty_dir})
    container.setdefault("volumeMounts", []).append({"name": f"specconform-{name}", "mountPath": path})


def _keeps_files(spec: Object, container: Object) -> bool:
    """Whether a volume could hold an earlier pod's compile caches."""
    fresh = {"emptyDir", "configMap", "secret", "projected", "downwardAPI"}
    return any(fresh.isdisjoint(volume) for _, volume in privileges.mounted(spec, container))


def _grant(spec: Object, container: Object, engine: Engine) -> None:
    asked = engine.deployment.engine.container
    if asked.host_ipc:
        spec["hostIPC"] = True
    if asked.cap_add:
        capabilities = container.setdefault("securityContext", {}).setdefault("capabilities", {})
        capabilities["add"] = sorted({*capabilities.get("add", ()), *asked.cap_add})
