"""Sees to it that no pod outlives its run, even a run whose machine is switched off.

Each pod is owned by a Job that runs nothing, and that the cluster deletes when its deadline passes. A reaper process
keeps moving that deadline, and deletes the Job at once when its standard input closes, as it does however the run ends.
"""

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator

from specconform._base.errors import SetupError
from specconform.launchers.kubernetes.api import Api
from specconform.launchers.kubernetes.template import Object

_RENEWALS = 5  # in one lease, so that a few may fail
_STOP_SECONDS = 30
_READY = b"ready\n"


def job_for(pod: Object, seconds: int) -> Object:
    """It has the pod's own spec, which passes whatever policies the pod does."""
    spec = {"parallelism": 0, "activeDeadlineSeconds": seconds, "ttlSecondsAfterFinished": 0}
    # Kueue would suspend the Job, and its deadline with it.
    labels = {key: value for key, value in pod["metadata"]["labels"].items() if "kueue" not in key}
    metadata = {"name": pod["metadata"]["name"], "labels": labels}
    template = {"metadata": {"labels": labels}, "spec": pod["spec"]}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec | {"template": template}}


@contextlib.contextmanager
def held(api: Api, pod: Object, seconds: int) -> Iterator[Object]:
    """Yields the owner reference for what must end with the run."""
    name = pod["metadata"]["name"]
    orders = {"context": api.context, "namespace": api.namespace, "name": name, "seconds": seconds}
    # In a session of its own, so that neither Ctrl-C nor Ctrl-Z reaches it.
    command = [sys.executable, "-P", "-m", __name__, json.dumps(orders)]
    pipe = subprocess.PIPE
    reaper = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True)
    assert reaper.stdin and reaper.stdout
    try:
        said = b""
        while (line := reaper.stdout.readline()) != _READY:
            if not line:
                raise SetupError(f"the process that cleans up pods did not start: {said.decode(errors='replace')}")
            said = line.strip()
        job = api.create("jobs", job_for(pod, seconds))
        yield {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
    finally:
        reaper.stdin.close()
        reaper.stdout.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            reaper.wait(_STOP_SECONDS)


def _reap(context: str | None, namespace: str, name: str, seconds: int) -> None:
    api, began = Api(context, namespace), time.time()
    with contextlib.suppress(BrokenPipeError):
        os.write(1, _READY)
    while not select.select([0], [], [], seconds / _RENEWALS)[0]:
        with contextlib.suppress(SetupError):
            api.patch(f"jobs/{name}", {"spec": {"activeDeadlineSeconds": int(time.time() - began) + seconds}})
    for resource in "jobs", "pods", "secrets":  # the garbage collector would get to the last two, but later
        with contextlib.suppress(SetupError):
            api.delete(f"{resource}/{name}")


if __name__ == "__main__":
    _reap(**json.loads(sys.argv[1]))
