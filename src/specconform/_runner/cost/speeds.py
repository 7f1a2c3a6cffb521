"""How fast the servers of a run were, from the timings in its evidence."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from specconform._base.errors import InputError
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import ServerRecord
from specconform._evidence.traffic import Stored, Traffic
from specconform._evidence.work import Pace, Work
from specconform._matrix.matrix import Case, Matrix
from specconform._probing.stand_in.server import Traits, makespan
from specconform.checks._shared.comparison import recorded_matrix
from specconform.checks._shared.spec import all_checks

# Where the evidence cannot tell the parts of a pace apart, they keep these proportions.
USUAL_PACE = {"gpu": Pace(0.05, 0.0003, 0.016, 0.002), "cpu": Pace(0.02, 0.003, 0.012, 0.008)}
_PULL_TO_USUAL = 0.002
_LEAST_OF_USUAL = 0.02
# A drafted token's cost to the drafter, in steps of the target.
_HEAD_COST, _SMALL_MODEL_COST = 0.08, 0.25
# To stop a server and judge its evidence. More than this was a download, or a wait for another program.
_MOST_SECONDS_PER_BOOT = 5


@dataclass(frozen=True)
class Speed:
    """Of one server."""

    pace: Pace
    boot: float = 0
    factors: dict[str, float] = field(default_factory=dict)  # by check: the time that it took, over the estimate
    factor: float = 1  # for the other checks

    def seconds(self, check: str, work: Work, drift: float = 1) -> float:
        return work.seconds + (self.pace.seconds(work) - work.seconds) * self.factors.get(check, self.factor) * drift


@dataclass(frozen=True)
class _Timed:
    work: Work
    seconds: float
    proposed: int
    accepted: int


class Timings:
    """Reads each file once."""

    def __init__(self, folder: RunFolder, device: str) -> None:
        self._folder, self._usual = folder, USUAL_PACE[device]
        self._read: dict[Path, list[_Timed]] = {}

    def _of(self, server: ServerRecord) -> list[_Timed]:
        checks = (name for name in server.seconds if name in all_checks() and not all_checks()[name].on_request)
        paths = [self._folder.path / "servers" / server.id / f"{name}.json" for name in checks]
        for path in (path for path in paths if path not in self._read and path.exists()):
            try:
                self._read[path] = list(_timed_in(json.loads(path.read_bytes())))
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path}: is damaged") from error
        return [each for path in paths for each in self._read.get(path, ())]

    def speed(self, server: ServerRecord) -> Speed | None:
        if not (timed := self._of(server)):
            return None
        pace = _fitted(timed, self._usual)
        boots = [boot.seconds for boot in server.boots if boot.seconds is not None]
        serving, probing = sum(boot.serving or 0 for boot in server.boots), sum(server.seconds.values())
        speed = Speed(pace, mean(boots[:1] or [0]), factor=max(1, probing / serving) if serving else 1)
        estimates = {
            name: pace.seconds(work) for name, work in server.planned.items() if work.decoded and not work.seconds
        }
        factors = {name: server.seconds[name] / estimates[name] for name in estimates.keys() & server.seconds.keys()}
        return replace(speed, factors=factors)

    def without_drafts(self, server: ServerRecord, case: Case, speed: Speed) -> Speed:
        """A guess at the baseline's speed, from the steps that speculation saved and the drafts that it cost."""
        timed, pace = self._of(server), speed.pace
        tokens = sum(each.work.decoded for each in timed) or 1
        own_drafter = case.draft.model == case.model.path
        drafter = 1 if own_drafter else _SMALL_MODEL_COST if case.draft.method == "draft" else _HEAD_COST
        each_draft = pace.token / (pace.step + pace.token) + (0 if case.is_prompt_lookup else drafter)
        steps = tokens + sum(each_draft * each.proposed - each.accepted for each in timed)
        slower = tokens / max(steps, tokens / (case.k + 1))
        pace = Pace(pace.wave, pace.prefill / (1 + own_drafter), pace.step * slower, pace.token * slower)
        return Speed(pace, speed.boot, factor=speed.factor)


class LikeRun:
    """A stored run that lends its speeds."""

    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        manifest = self.folder.manifest()
        matrix, servers = recorded_matrix(manifest), {server.id: server for server in self.folder.servers()}
        self._timings, self._servers, self.device = (
            Timings(self.folder, matrix.file.device),
            servers,
            matrix.file.device,
        )
        self._speeds: dict[str | None, Speed | None] = {}
        self._cases = [case for case in matrix.cases.values() if case.id in servers and self._speed(case.id)]
        if not self._cases:
            raise InputError(f"{path}: has no timed requests to take speeds from")
        boots = [boot.seconds or 0 for server in servers.values() for boot in server.boots]
        rest = (manifest.seconds or 0) - sum(boots) - sum(sum(each.seconds.values()) for each in servers.values())
        self.seconds_per_boot = min(max(rest, 0) / max(len(boots), 1), _MOST_SECONDS_PER_BOOT)

    @classmethod
    def if_alike(cls, path: Path, run: RunFolder, matrix: Matrix) -> "LikeRun | None":
        """If it served the matrix's models on the same kind of machine as `run`."""
        with contextlib.suppress(InputError):
            like = cls(path)
            then, now = (each.manifest().hardware for each in (like.folder, run))
            machines = {(each.cpu, each.cores, *(gpu.name for gpu in each.gpus[:1])) for each in (then, now)}
            same = all(like.nearest(case).model.path == case.model.path for case in matrix.cases.values())
            return like if same and len(machines) == 1 and like.device == matrix.file.device else None
        return None

    def _speed(self, server_id: str | None) -> Speed | None:
        if server_id in self._servers and server_id not in self._speeds:
            self._speeds[server_id] = self._timings.speed(self._servers[server_id])
        return self._speeds.get(server_id)

    def nearest(self, case: Case) -> Case:
        def likeness(other: Case) -> tuple[bool | int, ...]:
            same = (getattr(other, name) == getattr(case, name) for name in ("model_name", "engine_name", "draft_name"))
            return other.id == case.id, *same, other.draft.method == case.draft.method, -abs(other.k - case.k)

        return max(self._cases, key=likeness)

    def speeds(self, case: Case) -> tuple[Speed, Speed]:
        """Of its speculative server, and of its baseline."""
        server = self._servers[(other := self.nearest(case)).id]
        speed = self._speed(other.id)
        assert speed
        return speed, self._speed(server.baseline) or self._timings.without_drafts(server, other, speed)

    def traits(self, case: Case, guessed: Traits) -> Traits:
        """What it showed of the same model."""
        server = self._servers[(other := self.nearest(case)).id]
        if other.model.path != case.model.path:
            return guessed
        recordings = (self.folder.recording(server.id, name, Stored) for name in server.seconds)
        thinks = any(each.exercised.thinking for each in recordings if each and each.exercised)
        limit = guessed.max_sequences or (server.settings and server.settings.max_sequences)
        return replace(
            guessed,
            thinks=guessed.thinks or thinks,
            calls_tools=guessed.calls_tools or thinks,
            max_sequences=limit or None,
        )


def _timed_in(stored: Any, cached: Sequence[int | None] = ()) -> Iterator[_Timed]:
    """Wherever a check keeps them, so that those of any release are found."""
    if isinstance(stored, dict) and "replies" in stored and "concurrency" in stored:
        yield from _timed(Traffic.model_validate(stored), cached)
    elif isinstance(stored, dict):
        answers = (each.get("cached") for each in stored.get("answers", ()) if isinstance(each, dict))
        cached = list(answers) if "traffic" in stored else ()
        for key, value in stored.items():
            yield from () if key == "cold" else _timed_in(value, cached)
    elif isinstance(stored, list) and stored and isinstance(stored[0], dict):
        for value in stored:
            yield from _timed_in(value)


def _timed(traffic: Traffic, cached: Sequence[int | None]) -> Iterator[_Timed]:
    replies, drafts = traffic.replies, traffic.drafts
    if not replies or traffic.suspended or not all(reply.finish for reply in replies):
        return
    width, counts = min(traffic.concurrency, len(replies)), [reply.count for reply in replies]
    prefill = sum(reply.prompt_tokens for reply in replies) - sum(filter(None, cached))
    work = Work(
        waves=math.ceil(len(replies) / width), prefill=prefill, steps=makespan(counts, width), decoded=sum(counts)
    )
    seconds = sum(reply.seconds for reply in replies) if width == 1 else traffic.seconds
    yield _Timed(work, seconds, drafts.proposed if drafts else 0, drafts.accepted if drafts else 0)
    for reply in (reply for reply in replies if width == 1 and reply.first_token and not cached):
        yield _Timed(Work(waves=1, prefill=reply.prompt_tokens), reply.first_token or 0, 0, 0)


def _fitted(timed: Sequence[_Timed], usual: Pace) -> Pace:
    """Least squares, in which a load counts by its seconds."""
    seconds = np.array([max(each.seconds, 1e-6) for each in timed])
    parts = np.array([each.work.amounts for each in timed]) * astuple(usual)
    parts *= (scale := seconds.sum() / parts.sum())
    weights = 1 / np.sqrt(seconds * seconds.sum())
    pull = math.sqrt(_PULL_TO_USUAL)
    rows, wanted = np.vstack([parts * weights[:, None], pull * np.eye(4)]), np.append(seconds * weights, [pull] * 4)
    multiples = np.maximum(np.linalg.lstsq(rows, wanted)[0], _LEAST_OF_USUAL)
    multiples *= seconds.sum() / (parts @ multiples).sum()
    return Pace(*(multiples * scale * astuple(usual)).tolist())
