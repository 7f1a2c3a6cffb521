"""Reads a pod's status: why it waits, how it ended, and whose fault that is."""

import re
import signal
from dataclasses import dataclass

from specconform.launchers.kubernetes.template import Object
from specconform.launchers.reaper_handle import describe_exit

_PULL = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_FINAL_PULL = re.compile(r"NeverPull|InvalidImageName|not found|unknown|denied|unauthorized|forbidden|no match", re.I)
_NOT_CREATED = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NOT_STARTED = ("StartError", "ContainerCannotRun")
_EVICTED = ("Evicted", "Preempting", "Shutdown", "NodeShutdown", "Terminated")


@dataclass(frozen=True)
class Ending:
    reason: str  # follows "the server" if it is the engine's fault, and otherwise "the pod"
    engines_fault: bool = False


@dataclass(frozen=True)
class Wait:
    stage: str
    cause: str = ""
    hopeless: bool = False


UNSCHEDULED, NO_IMAGE, NOT_CREATED, STARTING = (
    "could not be scheduled",
    "could not pull its image",
    "could not create its container",
    "did not start",
)


def of_container(pod: Object, name: str) -> Object:
    return next((each for each in pod["status"].get("containerStatuses", ()) if each["name"] == name), {})


def condition(pod: Object, kind: str) -> Object:
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})


def failed_init_container(pod: Object) -> str | None:
    """A sidecar is restarted, and has not failed for good."""
    once = {each["name"] for each in pod["spec"].get("initContainers", ()) if "restartPolicy" not in each}
    statuses = (each for each in pod["status"].get("initContainerStatuses", ()) if each["name"] in once)
    return next((each["name"] for each in statuses if each["state"].get("terminated", {}).get("exitCode")), None)


def ending(pod: Object | None, container: str) -> Ending | None:
    if pod is None:
        return Ending("was deleted, though not by this run")
    status, disruption = pod["status"], condition(pod, "DisruptionTarget")
    if disruption.get("status") == "True" or status.get("reason") in _EVICTED:
        return Ending(f"was evicted ({_said(status if status.get('reason') else disruption)})")
    if "deletionTimestamp" in pod["metadata"]:
        return ending(None, container)
    if status.get("phase") == "Failed" and status.get("reason"):
        return Ending(f"was ended by its node ({_said(status)})")
    if name := failed_init_container(pod):
        return Ending(f"did not start: its init container {name} failed")
    if not (ended := of_container(pod, container).get("state", {}).get("terminated")):
        return None
    if ended.get("reason") in _NOT_STARTED:
        return Ending(f"could not run its command ({_said(ended)}); set command to what starts the server")
    if ended.get("reason") == "ContainerStatusUnknown":
        return Ending(f"was lost by its node ({_said(ended)})")
    if ended.get("reason") == "OOMKilled":
        (spec,) = (each for each in pod["spec"]["containers"] if each["name"] == container)
        limit = spec.get("resources", {}).get("limits", {}).get("memory")
        where = f"at its container's limit of {limit}" if limit else "on its node, with no limit set"
        return Ending(f"was OOMKilled: it ran out of memory {where}", engines_fault=True)
    code = ended["exitCode"]
    return Ending(describe_exit(128 - code if 128 < code < 128 + signal.NSIG else code), engines_fault=True)


def waiting(pod: Object, container: str) -> Wait | None:
    """None once the server's container runs."""
    if "running" in of_container(pod, container).get("state", {}) and pod["status"].get("podIP"):
        return None
    if not pod["spec"].get("nodeName"):
        return Wait(UNSCHEDULED, condition(pod, "PodScheduled").get("message", ""))
    for each in (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())):
        state = each["state"].get("waiting", {})
        if state.get("reason") in _PULL:
            return Wait(NO_IMAGE, f"{each['image']}: {_said(state)}", bool(_FINAL_PULL.search(_said(state))))
        if state.get("reason") in _NOT_CREATED:
            return Wait(NOT_CREATED, _said(state), state["reason"] == _NOT_CREATED[0] and "timed" not in _said(state))
    return Wait(STARTING)


def _said(state: Object) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message", "").strip())))
