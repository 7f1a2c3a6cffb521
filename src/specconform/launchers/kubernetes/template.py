"""Reads the user's manifest, and finds in it the pod and the container that serve the model."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml
from pydantic import BaseModel, Field, ValidationError

from specconform._base.errors import InputError
from specconform._base.text import read_text
from specconform._matrix.kubernetes import Kubernetes
from specconform.engines.engine import Refusal

Object = dict[str, Any]

GPU_RESOURCE = re.compile(r"[\w.-]+/(gpu|mig-)[\w.-]*")
_MAX_BYTES = 2**24
_WORKLOADS = ("Deployment", "StatefulSet", "Job", "ReplicaSet", "DaemonSet")


class _Named(BaseModel):
    name: str


class _Mount(_Named):
    mountPath: str


class _Resources(BaseModel):
    limits: Object = {}
    requests: Object = {}


class _Container(_Named):
    image: str = ""
    env: list[_Named] = []
    envFrom: list[dict[str, _Named | str]] = []
    ports: list[Object] = []
    volumeMounts: list[_Mount] = []
    resources: _Resources = _Resources()
    securityContext: Object = {}


class _PodSpec(BaseModel):
    """The shape of the parts that we edit. The API server checks the rest."""

    containers: list[_Container] = Field(min_length=1)
    initContainers: list[_Container] = []
    volumes: list[_Named] = []
    affinity: dict[str, Object] = {}
    securityContext: Object = {}


@dataclass(frozen=True)
class Template:
    name: str = ""  # of the workload
    namespace: str | None = None
    metadata: Object = field(default_factory=dict)
    spec: Object = field(default_factory=dict)
    container: Object = field(default_factory=lambda: {"name": "server"})


def repository(image: str) -> str:
    """An image's name without its tag and digest, and without the parts that are implied."""
    name = re.sub(r":[^/]*$", "", image.partition("@")[0])
    return name.removeprefix("docker.io/").removeprefix("library/")


def load(settings: Kubernetes, image: str) -> Template:
    """Raises Refusal."""
    if not (path := settings.manifest):
        return Template()
    try:
        documents = _parse(text := read_text(path, _MAX_BYTES))
        return _choose([found for document in documents for found in _templates(document)], settings.container, image)
    except InputError as error:
        cause = str(error)
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a secret
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = f"{path}{line}: is not YAML ({error.problem})"
        cause += "; a Helm chart must be rendered first" if "{{" in text else ""
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = f"{path}: {error}"
    raise Refusal(cause, "engines", "kubernetes")


def _parse(text: str) -> list[Any]:
    with contextlib.suppress(ValueError):
        return [json.loads(text)]  # which, unlike YAML, may be indented with tabs
    return list(yaml.safe_load_all(text))


def _templates(document: Any) -> Iterator[Template]:
    if not isinstance(document, dict):
        return
    kind = document.get("kind")
    if kind == "List":
        yield from (found for item in document.get("items") or () for found in _templates(item))
    if kind != "Pod" and kind not in _WORKLOADS:
        return
    document = _without_nulls(document)
    name, namespace = (_at(document, "metadata").get(key) for key in ("name", "namespace"))
    place = () if kind == "Pod" else ("spec", "template")
    spec = _at(document, *place, "spec")
    try:
        _PodSpec.model_validate(spec)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, (*place, "spec", *first["loc"])))
        raise ValueError(f"{kind} {name}: {where}: {first['msg'].partition(' or instance')[0].lower()}") from None
    if "status" in document:  # exported from a cluster, where the scheduler filled it in
        spec.pop("nodeName", None)
    for claim in _at(document, "spec").get("volumeClaimTemplates", ()):
        volume = {"ephemeral": {"volumeClaimTemplate": {"spec": _at(claim, "spec")}}}
        spec.setdefault("volumes", []).append({"name": _at(claim, "metadata").get("name"), **volume})
    for container in spec["containers"]:
        yield Template(str(name), namespace, _at(document, *place, "metadata"), spec, container)


def _at(value: Any, *keys: str) -> Object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _without_nulls(document: Object) -> Any:
    """Also a copy in which YAML's anchors share nothing, and its dates are text."""
    text = json.dumps(document, default=str, skipkeys=True)
    return json.loads(text, object_hook=lambda found: {key: value for key, value in found.items() if value is not None})


def _choose(found: list[Template], wanted: str | None, image: str) -> Template:
    def names(templates: list[Template]) -> str:
        return ", ".join(f"{each.name}/{each.container['name']}" for each in templates)

    if not found:
        raise ValueError("has no document whose kind is Pod, Deployment, StatefulSet or Job")
    named = [each for each in found if wanted in (None, each.container["name"], names([each]))]
    if not named:
        raise ValueError(f"has no container {wanted!r}; it has {names(found)}")
    same = [each for each in named if repository(each.container.get("image", "")) == repository(image)] or named
    with_gpus = [each for each in same if gpu_resources(each.container)] or same
    if len(with_gpus) > 1:
        raise ValueError(f"has several containers that could be the server; set container to one of {names(with_gpus)}")
    return with_gpus[0]


def gpu_resources(container: Object) -> list[str]:
    asked = _at(container, "resources", "limits") | _at(container, "resources", "requests")
    return [name for name in asked if GPU_RESOURCE.fullmatch(name)]
