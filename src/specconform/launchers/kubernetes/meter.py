"""Reads a node's hardware and a server's memory with a shell in the server's own container."""

import concurrent.futures
import contextlib
import re
import time
from dataclasses import dataclass, field

from specconform._base import clock
from specconform._base.errors import SetupError
from specconform._evidence.run import NOT_READ, Gpu, Hardware
from specconform._matrix.schema import Watchdog
from specconform.launchers import memory, unified
from specconform.launchers.kubernetes.streams import Streams
from specconform.launchers.launcher import MemoryReading

_QUERY = "nvidia-smi --format=csv,noheader,nounits --query-gpu="
_HARDWARE = "grep -hE '^(processor|model name|MemTotal)' /proc/cpuinfo /proc/meminfo; echo \"machine: $(uname -m)\"; "
_CARDS = f"{_QUERY}index,uuid,memory.total,driver_version,name; "
# Both loops end when nobody reads them any more.
_CARD_LOOP = f"{_QUERY}uuid,memory.used,memory.free -lms 200 & "
_HOST_LOOP = (
    "while grep -hsE '^(Name|VmRSS|MemAvailable):' /proc/[0-9]*/status /proc/meminfo; echo end; "
    "do sleep 0.2 || sleep 1 || break; done"
)
_CARD = re.compile(r"(\d+), (GPU-[\w-]+), ([^,]+), ([^,]+), (.+)")
_CARD_MEMORY = re.compile(r"(GPU-[\w-]+), (\d+), (\d+)")
_FIELD = re.compile(r"([\w ]+?)\s*:\s*(.*?)( kB)?")
_ANSWER_SECONDS = 60
_STALE_SECONDS = 10
_MIB = 2**20


@dataclass
class _Sample:
    resident: int = 0
    available: int = 0
    programs: set[str] = field(default_factory=set)


def parse_hardware(node: str, lines: list[str]) -> Hardware:
    fields = [(found[1], found[2]) for line in lines if (found := _FIELD.fullmatch(line))]
    facts, cards = dict(fields), [found for line in lines if (found := _CARD.fullmatch(line))]
    return Hardware(
        node=node,
        # Named after the node, so that two unknown machines do not pass for the same kind.
        cpu=facts.get("model name") or facts.get("machine") or f"the unknown CPU of node {node}",
        cores=sum(name == "processor" for name, _ in fields),
        memory=int(facts.get("MemTotal", 0)) * 1024,
        gpus=tuple(
            Gpu(
                index=int(card[1]),
                uuid=card[2],
                name=card[5],
                memory=int(card[3]) * _MIB if card[3].isdigit() else None,
            )
            for card in cards
        ),
        driver=cards[0][4] if cards else None,
    )


class PodMeter:
    def __init__(self, streams: Streams, container: str, node: str, gpus: int) -> None:
        self._streams, self._container, self._on_gpus = streams, container, bool(gpus)
        self._next, self._latest = _Sample(), _Sample()
        self._available_at_first = 0
        self._cards: dict[str, tuple[int, int]] = {}  # used and free, by UUID
        self._heard = self._cards_heard = self._tried = clock.now()
        lines: list[str] = []
        try:
            script = f"{_HARDWARE}{_CARDS if gpus else ''}true"
            streams.execute(container, script, lines.append).result(_ANSWER_SECONDS)
            self.unread = _unreadable(lines, gpus)
        except (SetupError, TimeoutError) as error:
            self.unread = str(error) or "a command in the pod did not answer"
        self.hardware = parse_hardware(node, lines)
        self._unified = any(card.memory is None for card in self.hardware.gpus)
        self._by_card = self._on_gpus and not self._unified and not self.unread
        self._loop = self._start() if self.hardware.memory else None

    @property
    def source(self) -> str:
        if self.unread:
            return f"{NOT_READ}: {self.unread}"
        return f"{'nvidia-smi' if self._by_card else 'MemAvailable' if self._unified else 'processes'} in the pod"

    @property
    def host_memory(self) -> int:
        return self._latest.resident

    @property
    def programs(self) -> set[str]:
        return self._latest.programs

    def reading(self, *, ended: bool) -> MemoryReading:
        """The latest one. Raises SetupError if that is old, though the server runs."""
        if self._loop and self._loop.done() and not ended and clock.now() - self._tried > 1:
            self._loop = self._start()  # proxies and the kubelet limit how long a stream lasts
        if self.unread:
            return MemoryReading(0, 0)
        heard = min(self._heard, self._cards_heard) if self._by_card else self._heard
        if not ended and (silence := clock.now() - heard) > _STALE_SECONDS:
            raise SetupError(f"{self.source} gave no reading for {silence:.0f} s")
        latest, cards = self._latest, list(self._cards.values())
        if self._by_card:
            return MemoryReading(sum(used for used, _ in cards), min((free for _, free in cards), default=0))
        used = max(0, self._available_at_first - latest.available) if self._unified else latest.resident
        return MemoryReading(used, latest.available)

    def shortage(self, floors: Watchdog) -> str | None:
        """The kubelet guards its node's memory, but does not see what a GPU takes of it."""
        pools = [("gpu", free, floors.min_free_gpu) for _, free in list(self._cards.values())]
        if self._unified and (free := self._latest.available):
            default = 0 if "min_free_host" in floors.model_fields_set else self.hardware.memory * unified._FLOOR_SHARE
            pools += [("gpu", free, floors.min_free_gpu), ("host", free, max(floors.min_free_host, round(default)))]
        return next((memory._shortage(pool, free, floor) for pool, free, floor in pools if free < floor), None)

    def wait_for_first(self) -> None:
        deadline = clock.now() + _STALE_SECONDS
        while self._loop and not self._loop.done() and clock.now() < deadline:
            if self._latest.available and (self._cards or not self._by_card):
                return
            time.sleep(0.05)

    def _start(self) -> concurrent.futures.Future[None]:
        self._tried, self._next = clock.now(), _Sample()
        return self._streams.execute(self._container, (_CARD_LOOP if self._by_card else "") + _HOST_LOOP, self._take)

    def _take(self, line: str) -> None:
        if card := _CARD_MEMORY.fullmatch(line):
            self._cards[card[1]], self._cards_heard = (int(card[2]) * _MIB, int(card[3]) * _MIB), clock.now()
        elif line == "end":
            if self._next.available:
                self._latest, self._heard = self._next, clock.now()
                self._available_at_first = self._available_at_first or self._latest.available
            self._next = _Sample()
        elif found := _FIELD.fullmatch(line):
            with contextlib.suppress(ValueError):
                if found[1] == "VmRSS":
                    self._next.resident += int(found[2]) * 1024
                elif found[1] == "MemAvailable":
                    self._next.available = int(found[2]) * 1024
                else:
                    self._next.programs.add(found[2])


def _unreadable(lines: list[str], gpus: int) -> str | None:
    if not any(line.startswith("MemTotal") for line in lines):
        return "the image has no grep"
    totals = [found[3] for line in lines if (found := _CARD.fullmatch(line))]
    if gpus and not totals:
        return "nvidia-smi is not in the pod, or lists no GPU"
    if any(not total.isdigit() and "N/A" not in total and "Not Supported" not in total for total in totals):
        return f"nvidia-smi in the pod says {totals[0]}, as it does for a MIG slice"
    if len(totals) > gpus:
        return f"the pod sees {len(totals)} GPUs and has {gpus}, as a privileged one does"
    return None
