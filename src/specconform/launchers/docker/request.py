"""All that a container is given, as the daemon's request to create it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from specconform._base.errors import SetupError
from specconform._matrix.container import DEVICE, MOUNT, Container, soft_and_hard
from specconform.launchers.docker.daemon import connect, inspect_image
from specconform.launchers.docker.weights import HUB_CACHE, WeightMounts, refuse_token_folder

HOME = Path("/specconform/home")
CACHE = HOME / ".cache"  # where a kept compile cache appears in the container


def build(
    image: str,
    command: Sequence[str],
    env: Mapping[str, str],
    *,
    port: int,
    gpus: Sequence[str],
    files: Sequence[Path],
    hub_models: Sequence[str],
    settings: Container,
    compile_cache: Path | None,
) -> dict[str, Any]:
    weights = WeightMounts(files, hub_models)
    mounts = [_bind(source, target, read_only=True) for target, source in weights.sources().items()]
    mounts += [{"Type": "tmpfs", "Target": str(target), "ReadOnly": True} for target in sorted(weights.hidden)]
    mounts += map(_requested, settings.mounts)

    # CUDA images ask for every GPU through this variable, and get them where NVIDIA's runtime is the default.
    variables = {**_passed(settings.pass_env), **env, "NVIDIA_VISIBLE_DEVICES": ",".join(gpus) or "void"}
    if hub_models:
        variables |= {"HF_HUB_CACHE": str(HUB_CACHE), "HF_HUB_OFFLINE": "1"}
    if compile_cache:
        mounts.append(_bind(_prepared(compile_cache), CACHE, read_only=False))
        variables |= {"HOME": str(HOME), "XDG_CACHE_HOME": str(CACHE)}

    user, groups = _user(image, weights, writes=compile_cache is not None)
    if user:  # the image has no home for it, and no name, which PyTorch asks for
        variables = {"HOME": str(HOME), "XDG_CACHE_HOME": str(CACHE), "USER": "specconform"} | variables

    devices = {"Driver": "nvidia", "DeviceIDs": list(gpus), "Capabilities": [["gpu"]]}
    return {
        "Image": image,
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
            "CapDrop": ["ALL"],
            "CapAdd": settings.cap_add,
            "Devices": list(map(_device, settings.devices)),
            "SecurityOpt": ["no-new-privileges"],
            "GroupAdd": groups,
            "Mounts": mounts,
            "Tmpfs": {str(HOME): "exec,mode=1777"} if user else {},  # compiled kernels are loaded from it
            "DeviceRequests": [devices] if gpus else [],
            "Init": True,  # as process 1, the server would ignore SIGTERM and misreport SIGABRT
            "LogConfig": {"Type": "none"},  # the daemon's copy would be unmasked, and may be sent anywhere
        },
    }


def _user(image: str, weights: WeightMounts, writes: bool) -> tuple[str | None, list[str]]:
    """The image's own user, as in a deployment, where that will do; otherwise ours, with our groups.

    Without capabilities even root cannot read another user's private files, and what it wrote to a folder of ours we
    could not remove.
    """
    with connect() as api:
        named = (inspect_image(api, image).get("Config") or {}).get("User") or "root"
        rootless = "name=rootless" in (api.info().get("SecurityOptions") or ())
    if named.partition(":")[0] in ("root", "0"):
        can_read = weights.private_to <= {os.getuid() if rootless else 0}
    else:
        can_read = not weights.private_to and not any(target.is_relative_to("/root") for target in weights.sources())
    if can_read and not writes:
        return None, []
    if rootless:  # there, the container's root is us
        return "0:0", []
    # Root has no way to another user's private files but to be that user.
    owners = weights.private_to if os.getuid() == 0 and not writes else set()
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


def _prepared(folder: Path) -> Path:
    refuse_token_folder(folder.resolve())
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"the compile cache {folder} cannot be made: {error.strerror}") from error
    return folder.resolve()


def _bind(source: Path, target: Path, read_only: bool) -> dict[str, Any]:
    return {"Type": "bind", "Source": str(source), "Target": str(target), "ReadOnly": read_only}
