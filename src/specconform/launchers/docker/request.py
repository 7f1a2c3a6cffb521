"""All that a container is given, as the daemon's request to create it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from specconform._base.errors import SetupError
from specconform._matrix.container import DEVICE, MOUNT, Container, soft_and_hard
from specconform.launchers.docker.daemon import Daemon, image_settings
from specconform.launchers.docker.reaper import CACHE
from specconform.launchers.docker.weights import HUB_CACHE, WeightMounts

HOME = Path("/specconform/home")
_FIRST_PODMAN_WITH_GPUS = (5, 4)


def build(
    image: str,
    command: Sequence[str],
    env: Mapping[str, str],
    *,
    entry_point: Sequence[str],
    port: int,
    gpus: Sequence[str],
    files: Sequence[Path],
    named_files: Mapping[Path, Path],
    hub_models: Sequence[str],
    settings: Container,
    compile_cache: str | None,
) -> dict[str, Any]:
    """`compile_cache` begins the name of a volume."""
    daemon, weights = Daemon.ask(), WeightMounts(files, hub_models, named_files)
    mounts = [_bind(source, target, read_only=True) for target, source in weights.sources().items()]
    mounts += [{"Type": "tmpfs", "Target": str(target), "ReadOnly": True} for target in sorted(weights.hidden)]
    mounts += map(_requested, settings.mounts)

    # CUDA images ask for every GPU through this variable, and get them where NVIDIA's runtime is the default.
    variables = {**_passed(settings.pass_env), **env, "NVIDIA_VISIBLE_DEVICES": ",".join(gpus) or "void"}
    if hub_models:
        variables = {"HF_HUB_OFFLINE": "1"} | variables | {"HF_HUB_CACHE": str(HUB_CACHE)}

    user, groups = _user(image, weights, settings, daemon)
    if user:  # the image has no home for it, and no name, which PyTorch asks for
        variables = {"HOME": str(HOME), "XDG_CACHE_HOME": str(HOME / ".cache"), "USER": "specconform"} | variables
    if compile_cache:  # one for each user, since none can write to another's files
        volume = f"{compile_cache}-{user.partition(':')[0]}" if user else compile_cache
        mounts.append({"Type": "volume", "Source": volume, "Target": str(CACHE.parent)})

    # Podman confines a container with SELinux by default, which keeps it from the weights and the GPUs.
    unlabelled = ["label=disable"] if daemon.podman and daemon.selinux and settings.trusted else []
    return {
        "Image": image,
        "Entrypoint": list(entry_point) or None,
        "Cmd": list(command),
        "Env": [f"{name}={value}" for name, value in variables.items()],
        "User": user,
        "ExposedPorts": {f"{port}/tcp": {}},
        "Healthcheck": {"Test": ["NONE"]},  # its requests would warm a server that is to be measured cold
        "HostConfig": {
            "PortBindings": {f"{port}/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(port)}]},
            "NetworkMode": "bridge",
            "IpcMode": "host" if settings.host_ipc else "private",
            "ShmSize": settings.shared_memory,
            "Ulimits": [_ulimit(name, value) for name, value in settings.ulimits.items()],
            "CapDrop": [] if "ALL" in settings.cap_add else ["ALL"],
            "CapAdd": settings.cap_add,
            "Devices": list(map(_device, settings.devices)),
            "SecurityOpt": ["no-new-privileges", *unlabelled],
            "GroupAdd": groups,
            "Mounts": mounts,
            "Tmpfs": {str(HOME): "exec,mode=1777"} if user else {},  # compiled kernels are loaded from it
            "DeviceRequests": [gpu_request(gpus, daemon)] if gpus else [],
            "Init": True,  # as process 1, the server would ignore SIGTERM and misreport SIGABRT
            "LogConfig": {"Type": "none"},  # the daemon's copy would be unmasked, and may be sent anywhere
        },
    }


def gpu_request(gpus: Sequence[str], daemon: Daemon) -> dict[str, Any]:
    if daemon.podman is None:
        return {"Driver": "nvidia", "DeviceIDs": list(gpus), "Capabilities": [["gpu"]]}
    if daemon.podman < _FIRST_PODMAN_WITH_GPUS:
        raise SetupError(
            f"Podman {'.'.join(map(str, daemon.podman))} ignores a request for GPUs that comes through its Docker API. "
            "Use Podman 5.4 or later, or Docker, or start the servers yourself and give their url and baseline_url."
        )
    return {"Driver": "cdi", "DeviceIDs": [f"nvidia.com/gpu={gpu}" for gpu in gpus]}


def _user(image: str, weights: WeightMounts, settings: Container, daemon: Daemon) -> tuple[str | None, list[str]]:
    """The image's own user, as in a deployment, where that will do; otherwise ours, with our groups.

    Without capabilities even root cannot read another user's private files.
    """
    if (image_settings(image).get("User") or "root").partition(":")[0] in ("root", "0"):
        reads_all = not {"ALL", "DAC_OVERRIDE", "DAC_READ_SEARCH"}.isdisjoint(settings.cap_add)
        can_read = reads_all or weights.private_to <= {os.getuid() if daemon.rootless else 0}
    else:
        can_read = not weights.private_to and not any(target.is_relative_to("/root") for target in weights.sources())
    if can_read:
        return None, []
    if daemon.rootless:  # there, the container's root is us
        return "0:0", []
    # Root has no way to another user's private files but to be that user.
    owners = weights.private_to if os.getuid() == 0 else set()
    uid = min(owners) if len(owners) == 1 else os.getuid()
    return f"{uid}:{os.getgid()}", [str(group) for group in os.getgroups()]


def _passed(names: Sequence[str]) -> dict[str, str]:
    if missing := [name for name in names if name not in os.environ]:
        raise SetupError(f"pass_env names {', '.join(missing)}, which this run's environment does not have")
    return {name: os.environ[name] for name in names}


def _requested(mount: str) -> dict[str, Any]:
    if not (parts := MOUNT.fullmatch(mount)):
        raise SetupError(f"the mount {mount!r} is not HOST:CONTAINER[:ro|rw] with absolute paths")
    return _bind(Path(parts[1]), Path(parts[2]), read_only=parts[3] == "ro")


def _ulimit(name: str, value: int | str) -> dict[str, Any]:
    soft, hard = soft_and_hard(value)
    return {"Name": name, "Soft": soft, "Hard": hard}


def _device(device: str) -> dict[str, str]:
    ((host, inside, rights),) = DEVICE.findall(device)
    return {"PathOnHost": host, "PathInContainer": inside or host, "CgroupPermissions": rights or "rwm"}


def _bind(source: Path, target: Path, read_only: bool) -> dict[str, Any]:
    return {"Type": "bind", "Source": str(source), "Target": str(target), "ReadOnly": read_only}
