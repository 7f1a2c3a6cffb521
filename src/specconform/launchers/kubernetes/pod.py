"""One server's pod, from its creation until its GPUs are free again."""

import contextlib
import time
from collections.abc import Iterator

from specconform._base import clock
from specconform._base.errors import SetupError
from specconform._base.folders import Progress
from specconform._base.secrets import Redactor
from specconform._matrix.kubernetes import Kubernetes
from specconform.launchers.kubernetes import lease, status
from specconform.launchers.kubernetes.api import Api, ApiError
from specconform.launchers.kubernetes.manifest import LABEL, ServerPod
from specconform.launchers.kubernetes.template import Object

POLL_SECONDS = 0.5
_RETRY_SECONDS = 120  # for which the kubelet may try again to pull an image, or to create a container
_STOP_SECONDS = 120
_INIT_LOG_LINES = "5"


class Unplaced(SetupError):
    """The group's other pods would fare no better."""


class Pod:
    def __init__(self, api: Api, wanted: ServerPod, settings: Kubernetes, redactor: Redactor) -> None:
        self.api, self.wanted, self.settings, self.redactor = api, wanted, settings, redactor
        self.title = f"the pod {api.namespace}/{wanted.name}"
        self._path = f"pods/{wanted.name}"

    def read(self) -> Object | None:
        return self.api.get(self._path)

    def delete(self, grace: int | None = None) -> None:
        with contextlib.suppress(SetupError):  # then its lease ends it
            self.api.delete(self._path, grace)

    @contextlib.contextmanager
    def running(self, progress: Progress) -> Iterator[Object]:
        """Yields the pod once the server's container has started, even if it has ended since."""
        manifest = self.wanted.manifest
        with lease.held(self.api, manifest, self.settings.lease) as owner:
            if self.wanted.secret:
                metadata = {"name": self.wanted.name, "labels": {LABEL: self.wanted.name}, "ownerReferences": [owner]}
                self.api.create("secrets", {"metadata": metadata, "stringData": self.wanted.secret})
            try:
                owned = manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [owner]}}
                yield self._start(owned, progress)
            finally:
                self._remove()

    def log(self) -> Iterator[bytes]:
        """Follows it until the container ends. A stream that breaks is taken up where it stopped."""
        params, last = {"container": self.wanted.container, "follow": "true", "timestamps": "true"}, ""
        while True:
            seen, broke = last, False
            try:
                since = {"sinceTime": last} if last else {}
                stamp = last
                for line in self.api.lines(f"{self._path}/log", **params, **since):
                    first, _, text = line.partition(" ")
                    # A progress bar's carriage returns make lines without a stamp.
                    stamp, text = (first, text) if first[:4].isdigit() and first[10:11] == "T" else (stamp, line)
                    if stamp > seen:
                        seen, last = "", stamp
                        yield f"{self.redactor.text(text)}\n".encode()
            except ApiError as error:
                broke = True
                if error.status == 403:
                    yield f"specconform could not read this log: {error}\n".encode()
                    return
            try:
                pod = self.read()
            except ApiError:
                if self.api.is_closed:
                    return
            else:
                if pod is None or not (broke or self._runs(pod)):
                    return
            time.sleep(POLL_SECONDS)

    def _runs(self, pod: Object) -> bool:
        return "running" in status.of_container(pod, self.wanted.container).get("state", {})

    def _start(self, manifest: Object, progress: Progress) -> Object:
        created, said, stage, since = False, "", "", clock.now()
        while True:
            if not created and (quota := self._create(manifest)):
                wait = status.Wait(status.UNSCHEDULED, quota)
            else:
                created, pod = True, self.read()
                ended = status.ending(pod, self.wanted.container)
                if ended and not ended.engines_fault:
                    raise SetupError(f"{self.title} {ended.reason}{self._init_log(pod)}")
                assert pod
                if ended or not (found := status.waiting(pod, self.wanted.container)):
                    return pod
                wait = found
            if wait.stage != stage or self._is_queued(wait):
                stage, since = wait.stage, clock.now()
            limit = self.settings.pending
            limit = min(limit, _RETRY_SECONDS) if stage in (status.NO_IMAGE, status.NOT_CREATED) else limit
            if wait.hopeless:
                raise Unplaced(f"{self.title} {stage}: {wait.cause}")
            if clock.now() - since > limit:
                key = " (kubernetes.pending)" if limit == self.settings.pending else ""
                raise Unplaced(f"{self.title} {stage} in {limit:g} s{key}: {wait.cause or self._last_event()}")
            if wait.cause not in ("", said):
                said, what = wait.cause, "the scheduler" if stage == status.UNSCHEDULED else "its node"
                progress(f"{self.title} is waiting for {what}: {said}")
            time.sleep(POLL_SECONDS)

    def _create(self, manifest: Object) -> str | None:
        """Returns the refusal of a quota that is used up, which is a queue like the scheduler's."""
        try:
            self.api.create("pods", manifest)
        except ApiError as error:
            if is_over_quota(error):
                return str(error)
            raise
        return None

    def _is_queued(self, wait: status.Wait) -> bool:
        """Behind another server of specconform, which will end."""
        if wait.stage != status.UNSCHEDULED or not ("Insufficient" in wait.cause or "quota" in wait.cause):
            return False
        return bool(self.api.items("pods", labelSelector=LABEL, fieldSelector="spec.nodeName!=", limit="500"))

    def _last_event(self) -> str:
        with contextlib.suppress(ApiError):
            events = self.api.items("events", fieldSelector=f"involvedObject.name={self.wanted.name}")
            events = [each for each in events if each["involvedObject"]["kind"] == "Pod"]
            if telling := [each for each in events if each.get("type") == "Warning"] or events:
                return f"{telling[-1].get('reason')}: {telling[-1].get('message')}"
        return "the cluster gives no reason"

    def _init_log(self, pod: Object | None) -> str:
        with contextlib.suppress(ApiError):
            if pod and (name := status.failed_init_container(pod)):
                tail = self.api.text(f"{self._path}/log", container=name, tailLines=_INIT_LOG_LINES)
                return f", saying: {self.redactor.text(tail).strip()}"
        return ""

    def _remove(self) -> None:
        """It waits, so that the next server does not meet this one on the node."""
        self.delete()
        deadline = clock.now() + _STOP_SECONDS
        try:
            with contextlib.suppress(ApiError):
                while self.read() and clock.now() < deadline:
                    time.sleep(POLL_SECONDS / 2)
        except KeyboardInterrupt:
            self.delete(grace=1)
            raise


def is_over_quota(error: ApiError) -> bool:
    return error.status == 403 and "exceeded quota" in str(error)
