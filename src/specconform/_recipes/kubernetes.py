"""The containers of a Kubernetes manifest."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from specconform._recipes import documents
from specconform._recipes.documents import Section, at
from specconform._recipes.launch import UNKNOWN, Container, Launch, Reading
from specconform._recipes.variables import Variables

_TEMPLATES = ("Pod", "Deployment", "StatefulSet", "Job", "ReplicaSet", "DaemonSet")
_POD_SPECS = (
    ("spec",),
    ("spec", "template", "spec"),
    ("spec", "predictor"),
    ("spec", "leaderWorkerTemplate", "leaderTemplate", "spec"),
    ("spec", "leaderWorkerTemplate", "workerTemplate", "spec"),
)


class _Variable(Section):
    name: str
    value: str = ""
    valueFrom: dict[str, Any] | None = None


class _VolumeMount(Section):
    name: str
    mountPath: str
    subPath: str = ""


class _Container(Section):
    name: str = ""
    image: str = UNKNOWN
    command: list[str] = []  # noqa: RUF012
    args: list[str] = []  # noqa: RUF012
    env: list[_Variable] = []  # noqa: RUF012
    envFrom: list[dict[str, Any]] = []  # noqa: RUF012
    volumeMounts: list[_VolumeMount] = []  # noqa: RUF012
    resources: dict[str, Any] = {}  # noqa: RUF012
    workingDir: str = "/"


class _Pod(Section):
    containers: list[_Container]
    volumes: list[dict[str, Any]] = []  # noqa: RUF012


class _ConfigMap(Section):
    data: dict[str, str | None] = {}  # noqa: RUF012


ConfigMaps = dict[str, dict[str, str]]


def launches(objects: list[Any], path: Path, reading: Reading) -> Iterator[tuple[str, Launch]]:
    """Each container, by the name of its workload."""
    objects = [item for each in objects for item in (each["items"] if isinstance(at(each, "items"), list) else [each])]
    by_namespace: dict[str, ConfigMaps] = {}
    for each in objects:
        if at(each, "kind") == "ConfigMap":
            data = documents.section(_ConfigMap, each, f"{path}, ConfigMap {_name(each)}").data
            maps = by_namespace.setdefault(str(at(each, "metadata", "namespace") or ""), {})
            maps[_name(each)] = {key: value or "" for key, value in data.items()}
    for each in objects:
        kind, namespace = str(at(each, "kind")), at(each, "metadata", "namespace")
        # An object without a namespace goes to whichever it is applied to.
        reachable = ("", str(namespace)) if namespace else (*by_namespace, "")
        maps = {name: data for where in reachable for name, data in by_namespace.get(where, {}).items()}
        for spec in [at(each, *keys) for keys in _POD_SPECS if at(each, *keys, "containers")]:
            pod = documents.section(_Pod, spec, place := f"{path}, {kind} {_name(each)}")
            for container in pod.containers:
                launch = _launch(container, maps, reading)
                launch.place = f"{place}, container {container.name}"
                launch.container = Container(container.image, bool(container.command), manifest=path)
                launch.container.name = f"{_name(each)}/{container.name}"
                launch.container.namespace = namespace if isinstance(namespace, str) else None
                launch.container.gpus = _gpus(container)
                launch.container.pod_files = _mounted_files(pod, container, maps)
                if kind in _TEMPLATES:
                    launch.container.pod_env, launch.container.pod_folder = dict(launch.env), launch.folder
                else:
                    launch.notes.append(
                        f"A {kind} is no pod template: point kubernetes.pod at a Pod, Deployment or Job."
                    )
                yield _name(each), launch


def _name(each: object) -> str:
    name = at(each, "metadata", "name")
    return name if isinstance(name, str) else ""


def _gpus(container: _Container) -> int | None:
    limits = container.resources.get("limits")
    counts = (str(count) for name, count in limits.items() if "/gpu" in str(name)) if isinstance(limits, dict) else ()
    return next((int(count) for count in counts if count.isdecimal()), None)


def _launch(container: _Container, maps: ConfigMaps, reading: Reading) -> Launch:
    launch, variables = Launch(folder=container.workingDir), Variables(reading, {}, in_container=True)

    def expanded(text: str) -> str:
        def value(found: re.Match[str]) -> str:
            return "$" if found[0] == "$$" else (variables.get(found[1]) or [found[0]])[0]

        return re.sub(r"\$\$|\$\(([\w.-]+)\)", value, text)

    for source in container.envFrom:
        if (name := at(source, "configMapRef", "name")) and str(name) not in maps:
            launch.notes.append(
                f"The ConfigMap {name} is not in this file, so whatever its variables add to the server's command or "
                "speculation is missing; add it to the file, and run init again."
            )
        for name, value in maps.get(str(at(source, "configMapRef", "name")), {}).items():
            variables.set(f"{source.get('prefix') or ''}{name}", [value])
    for variable in container.env:
        reference = at(variable.valueFrom, "configMapKeyRef")
        referred = maps.get(str(at(reference, "name")), {}).get(str(at(reference, "key")), UNKNOWN)
        variables.set(variable.name, [referred if variable.valueFrom else expanded(variable.value)])
    launch.env = {name: items[0] for name, items in variables.values.items()}
    launch.words = [expanded(word) for word in [*container.command, *container.args]]
    return launch


def _mounted_files(pod: _Pod, container: _Container, maps: ConfigMaps) -> dict[str, str]:
    files = {}
    for mount in container.volumeMounts:
        source = next((at(volume, "configMap") for volume in pod.volumes if volume.get("name") == mount.name), None)
        items = items if isinstance(items := at(source, "items"), list) else []
        renamed = {str(at(item, "key")): str(at(item, "path")) for item in items}
        for key, text in maps.get(str(at(source, "name")), {}).items():
            if (name := renamed.get(key, key)) == mount.subPath or not mount.subPath:
                files[posixpath.normpath(posixpath.join(mount.mountPath, "" if mount.subPath else name))] = text
    return files
