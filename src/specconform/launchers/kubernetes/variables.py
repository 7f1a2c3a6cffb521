"""The server's environment. Secret values go into a Secret, and the template cannot make the baseline speculate."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from specconform._base.secrets import Redactor, ambient_secrets, secrets_in_arguments, secrets_in_variables
from specconform._matrix.kubernetes import Kubernetes
from specconform.engines.engine import Engine
from specconform.launchers.kubernetes.template import Object

# The data of the ConfigMaps and Secrets that a template names, by kind and name.
Sources = Mapping[tuple[str, str], Mapping[str, str]]

_SPECULATIVE = re.compile(r"(^|_)(SPEC|SPECULATIVE|DRAFT|EAGLE3?|MTP|NGRAM)(_|$)")
_REFERENCE = re.compile(r"\$\([A-Z_][A-Z0-9_]*\)")
_DEVICES = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
_KINDS = {"configMapRef": "configMap", "secretRef": "secret"}


def secrets_named(value: Any) -> Iterator[str]:
    """The Secrets that a container or a volume takes data from."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        if key in ("secretKeyRef", "secretRef", "secret") and isinstance(item, dict):
            yield str(item.get("name") or item.get("secretName"))
        elif key not in ("csi", "flexVolume", "cephfs", "rbd", "iscsi"):  # theirs are for the driver
            yield from secrets_named(item)


def config_maps_named(container: Object) -> list[str]:
    return [source["configMapRef"]["name"] for source in container.get("envFrom", ()) if "configMapRef" in source]


def of_template(container: Object, sources: Sources) -> dict[str, Object]:
    """By name. `envFrom` is spelled out, since a variable that it sets cannot be unset."""
    found: dict[str, Object] = {}
    for source in container.get("envFrom", ()):
        for kind, named in ((_KINDS[key], named) for key, named in source.items() if key in _KINDS):
            for key in sources.get((kind, named["name"]), ()):
                found[source.get("prefix", "") + key] = {"valueFrom": {f"{kind}KeyRef": {**named, "key": key}}}
    for entry in container.get("env", ()):
        value = entry.get("value", "")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        found[entry["name"]] = {"valueFrom": entry["valueFrom"]} if "valueFrom" in entry else {"value": text}
    return found


def is_withheld(name: str, engine: Engine, settings: Kubernetes) -> bool:
    """Whether a variable of the template stays out of this server, unless the matrix sets it."""
    deployment = engine.deployment
    return (
        name.startswith(engine.unsafe_variables)
        or name in _DEVICES
        or name in settings.draft_variables
        or (name == engine.api_key_variable and not deployment.engine.api_key_env)
        or (not deployment.speculation and bool(_SPECULATIVE.search(name)))
    )


def passed(engine: Engine) -> dict[str, str]:
    return {name: os.environ[name] for name in engine.deployment.engine.container.pass_env if name in os.environ}


class Vault:
    """Takes secret values out of a pod, and leaves references to the Secret of this name."""

    def __init__(self, name: str, known: Sequence[str]) -> None:
        self.data: dict[str, str] = {}
        self._name, self._known = name, Redactor([*ambient_secrets(), *known])

    def variable(self, name: str, entry: Object, *, secret: bool = False) -> Object:
        value = str(entry.get("value", ""))
        secret = secret or bool(secrets_in_variables({name: value})) or self._known.text(value) != value
        # A Secret's value is not expanded, so one that is put together from other variables stays.
        return self._keep(name, value) if secret and value and not _REFERENCE.search(value) else {"name": name, **entry}

    def arguments(self, words: Sequence[str]) -> tuple[list[str], list[Object]]:
        """The kubelet expands `$(NAME)`. Also returns those variables."""
        found = [*secrets_in_arguments(words), *(word for word in words if self._known.text(word) != word)]
        hidden, variables = list(words), []
        for index, word in enumerate(words):
            if not _REFERENCE.search(word) and any(
                each in (word, word.partition("=")[2]) or f":{each}@" in word for each in found
            ):
                variables.append(self._keep(name := f"SPECCONFORM_ARGUMENT_{index}", word))
                hidden[index] = f"$({name})"
        return hidden, variables

    def _keep(self, name: str, value: str) -> Object:
        self.data[key := f"value-{len(self.data)}"] = value
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": self._name, "key": key}}}
