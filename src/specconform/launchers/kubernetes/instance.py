"""A server that runs in a pod."""

import contextlib
import re
import socket
import threading
import time
from collections.abc import Iterator

import psutil

from specconform._base import clock
from specconform._base.errors import SetupError
from specconform.engines.engine import Engine
from specconform.launchers import compilers
from specconform.launchers.kubernetes import status
from specconform.launchers.kubernetes.meter import PodMeter
from specconform.launchers.kubernetes.pod import POLL_SECONDS, Pod
from specconform.launchers.kubernetes.streams import Streams
from specconform.launchers.kubernetes.template import Object
from specconform.launchers.launcher import Instance, MemoryReading
from specconform.launchers.log import Log

_CONNECT_SECONDS = 10
_RECENT_SECONDS = 30
_NO_FILE = re.compile(r"no such file|does not exist|not found|Repo id must be", re.I)
_FORWARDED = (
    "requests went through a port-forward, so timings only warn; "
    'to gate on them, run inside the cluster, or set kubernetes.connect = "pod-ip" where pod addresses are routed'
)


class PodInstance(Instance):
    _exit_delay = 15  # the kubelet looks at its containers once a second, and then tells the API

    def __init__(self, pod: Pod, started: Object, engine: Engine, streams: Streams, log: Log) -> None:
        wanted = pod.wanted
        self._pod, self._engine, self._streams, self._log = pod, engine, streams, log
        self._ending: status.Ending | None = None
        self._killed = self._was_ready = False
        self._cut_off: str | None = None
        self.meter = PodMeter(streams, wanted.container, started["spec"]["nodeName"], wanted.gpus)
        self.command, self.env = pod.redactor.data(wanted.command), pod.redactor.data(wanted.env)
        self.gpus, self.memory_source = [gpu.uuid for gpu in self.meter.hardware.gpus], self.meter.source
        self.url = self._connect(started)
        unread = [f"memory was {self.memory_source}"] if self.meter.unread else []
        self._notes = [*wanted.notes, *unread, *([_FORWARDED] if self._forwarded else [])]
        self.meter.wait_for_first()

    def exit_reason(self) -> str | None:
        return self._ending.reason if self._ending else None

    def kill(self) -> None:
        self._killed = True
        self._pod.delete(grace=1)

    def memory(self) -> MemoryReading:
        return self.meter.reading(ended=self._ending is not None)

    def memory_shortage(self, reading: MemoryReading | None) -> str | None:
        return self.meter.shortage(self._engine.deployment.watchdog)

    def host_memory(self) -> int:
        return self.meter.host_memory

    def is_compiling(self) -> bool:
        return not self.meter.programs.isdisjoint(compilers._COMPILERS)

    def _lost(self) -> str | None:
        title, broken = self._pod.title, self._streams.broken
        if self._ending:
            return self._missing_weights() if self._ending.engines_fault else f"{title} {self._ending.reason}"
        if broken and time.monotonic() - broken[0] < _RECENT_SECONDS:
            return f"the port-forward to {title} failed: {broken[1]}"
        return self._cut_off

    def _missing_weights(self) -> str | None:
        """Nothing could check these paths before the boot."""
        complaints = [line for line in self._log.tail().splitlines() if _NO_FILE.search(line)]
        for path in (str(each.source) for each in self._engine.deployment.weights if not isinstance(each.source, str)):
            if any(re.search(rf"{re.escape(path)}(?![\w/.-])", line) for line in complaints):
                return f"{path} is not in {self._pod.title}; give a path in its image or in the template's volumes"
        return None

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        done = threading.Event()
        threading.Thread(target=self._watch, args=(done,), daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _watch(self, done: threading.Event) -> None:
        while not done.is_set():
            try:
                pod = self._pod.read()
            except SetupError as error:
                self._cut_off = f"the state of {self._pod.title} is unknown: {error}"
            else:
                if ending := status.ending(pod, self._pod.wanted.container):
                    self._log.drain()
                    self._ending = status.Ending("was killed", engines_fault=True) if self._killed else ending
                    return
                assert pod
                # With no probes, only a node that has gone silent takes a running pod's readiness away.
                ready = status.condition(pod, "Ready").get("status") == "True"
                node = pod["spec"]["nodeName"]
                self._cut_off = f"the node {node} has stopped answering" if self._was_ready and not ready else None
                self._was_ready |= ready
            done.wait(POLL_SECONDS)

    def _connect(self, started: Object) -> str:
        address, port, how = started["status"].get("podIP"), self._pod.wanted.port, self._pod.settings.connect
        # From elsewhere, the same private address could be another machine's.
        near = self._pod.api.is_inside or _is_own_address(started["status"].get("hostIP"))
        if address and (how == "pod-ip" or (how == "auto" and near)):
            if not (failure := _unreachable(address, port)) or self._has_ended():
                return f"http://{f'[{address}]' if ':' in address else address}:{port}"
            if how == "pod-ip":
                advice = 'check routes and NetworkPolicies, or set kubernetes.connect = "port-forward"'
                raise SetupError(f"{self._pod.title} cannot be reached at {address}:{port} ({failure}); {advice}")
        self._forwarded = True
        try:
            self._streams.require_forward(port)
        except SetupError as error:
            if not self._has_ended():
                raise SetupError(f"there is no port-forward to {self._pod.title}: {error}") from error
        return f"http://127.0.0.1:{self._streams.forward(port)}"

    def _has_ended(self) -> bool:
        """A server that exits at once takes its pod's network with it."""
        deadline = clock.now() + self._exit_delay / 3
        while not (ended := status.ending(self._pod.read(), self._pod.wanted.container)) and clock.now() < deadline:
            time.sleep(POLL_SECONDS)
        return ended is not None


def _is_own_address(address: str | None) -> bool:
    return any(each.address == address for interface in psutil.net_if_addrs().values() for each in interface)


def _unreachable(address: str, port: int) -> str | None:
    try:
        socket.create_connection((address, port), _CONNECT_SECONDS).close()
    except ConnectionRefusedError:
        pass  # the server is still loading
    except OSError as error:
        return error.strerror or str(error)
    return None
