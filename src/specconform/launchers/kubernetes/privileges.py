"""What an untrusted image may not have of the template."""

from collections.abc import Iterator

from specconform.launchers.kubernetes.template import Object


def mounted(spec: Object, container: Object) -> list[tuple[Object, Object]]:
    """Each mount of the container, with its volume."""
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
    return [(mount, volumes.get(mount["name"], {})) for mount in container.get("volumeMounts", ())]


def has_token(volume: Object) -> bool:
    return any("serviceAccountToken" in source for source in volume.get("projected", {}).get("sources", ()))


def remove(spec: Object, container: Object) -> Iterator[str]:
    """Edits both, and yields what it took away."""
    if spec.get("automountServiceAccountToken"):
        yield "automountServiceAccountToken"
    spec["automountServiceAccountToken"] = False
    yield from (key for key in ("hostNetwork", "hostIPC") if spec.pop(key, None))
    own = container.setdefault("securityContext", {})
    yield from (key for key in ("privileged", "allowPrivilegeEscalation", "procMount") if own.pop(key, None))
    own["allowPrivilegeEscalation"] = False
    if added := own.get("capabilities", {}).pop("add", None):
        yield f"the capabilities {', '.join(added)}"
    for context in own, spec.get("securityContext", {}):
        for key in "seccompProfile", "appArmorProfile", "seLinuxOptions":
            if context.get(key, {}).get("type") in ("Unconfined", "spc_t"):
                del context[key]
                yield f"the unconfined {key}"
    writable = []
    for mount, volume in mounted(spec, container):
        path = volume.get("hostPath", {}).get("path")
        if mount.get("mountPropagation") == "Bidirectional":
            del mount["mountPropagation"]
        if has_token(volume) or (path is not None and _reaches_the_node(path)):
            container["volumeMounts"].remove(mount)
            yield f"the volume {mount['name']}"
        elif path is not None and not mount.get("readOnly"):
            mount["readOnly"] = True
            writable.append(path)
    if writable:
        yield f"write access to the hostPath {', '.join(writable)}"


def _reaches_the_node(path: str) -> bool:
    """Its sockets, devices and credentials can be used even from a read-only mount."""
    inside = f"{path.rstrip('/')}/"
    private = "/run/", "/var/run/", "/var/lib/kubelet/", "/etc/kubernetes/", "/proc/", "/dev/"
    return inside.endswith(".sock/") or any(inside.startswith(each) or each.startswith(inside) for each in private)
