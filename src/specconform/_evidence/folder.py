"""The run folder: the only way from a server to a verdict."""

import contextlib
import json
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError

from specconform._base.errors import InputError
from specconform._base.folders import write_atomically
from specconform._base.secrets import Redactor
from specconform._base.text import read_text
from specconform._base.wording import code_span
from specconform._evidence.run import FORMAT, E, FaultKind, Manifest, Recording, Selected, ServerRecord
from specconform._evidence.traffic import Stored
from specconform._evidence.verdict import Verdict

S = TypeVar("S", bound=Stored)

SECOND_BOOT = ".second-boot"
_MAX_FILE_BYTES = 2**30
_KEPT_FILES, _KEPT_CHARACTERS = 32, 6 * 2**20  # parsed, evidence takes about 15 times the memory of its text
_EVIDENCE = ("run.json", "selection.json", "servers")
_JUDGEMENT = ("verdict.json", "summary.md", "serving.csv", "allure-results", "report.html")


class StoredSelection(Stored):
    tests: tuple[Selected, ...]
    own_tests: tuple[str, ...] = ()  # the user's own, by name
    missing: tuple[str, ...] = ()  # those of them that a resume did not find again
    partial: bool = False  # tests were left out that `tests` cannot show, such as the user's own
    complete: bool = True  # false if a file of tests could not be collected


class RunFolder:
    def __init__(self, path: Path, redactor: Redactor | None = None) -> None:
        self.path = path
        self.redactor = redactor or Redactor()
        self.allure_results = path / "allure-results"
        self._lock = FileLock(path / ".lock")

    def claim(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path}: another run is writing there; give this one a folder of its own") from None
        except OSError as error:
            raise InputError(f"{self.path}: cannot be the run folder: {error.strerror}") from error

    def release(self) -> None:
        self._lock.release()

    def set_aside(self, *, keep_evidence: bool) -> "RunFolder | None":
        """Move an earlier run to `earlier/N`: nothing of it is lost, and nothing passes for this run's."""
        names = [name for name in (*_JUDGEMENT, *(() if keep_evidence else _EVIDENCE)) if (self.path / name).exists()]
        if not names:
            return None
        taken = [int(path.name) for path in self._earlier()]
        (target := self.path / "earlier" / str(max(taken, default=0) + 1)).mkdir(parents=True)
        for name in names:
            (self.path / name).rename(target / name)
        return RunFolder(target)

    def _earlier(self) -> list[Path]:
        numbered = (path for path in self.path.glob("earlier/*") if path.name.isdecimal())
        return sorted(numbered, key=lambda path: int(path.name))

    def copy_evidence_from(self, other: "RunFolder") -> None:
        for name in _EVIDENCE:
            if (source := other.path / name).is_dir():
                shutil.copytree(source, self.path / name, symlinks=True)  # a link must not pull in this machine's files
            elif source.exists():
                shutil.copyfile(source, self.path / name)

    def manifest(self) -> Manifest:
        if (manifest := self._read("run.json", Manifest)) is None:
            raise InputError(f"{self.path}: is not a run folder: it has no run.json")
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        self._write("run.json", manifest, indent=2)

    def selection(self) -> list[Selected]:
        return list(self.stored_selection().tests)

    def stored_selection(self) -> StoredSelection:
        return self._read("selection.json", StoredSelection) or StoredSelection(tests=())

    def write_selection(self, tests: Sequence[Selected], **fields: Any) -> None:
        self._write("selection.json", StoredSelection(tests=tuple(tests), **fields))

    def verdict(self) -> Verdict | None:
        return self._read("verdict.json", Verdict)

    def last_verdict(self) -> Verdict | None:
        """The latest on this evidence that has results. A command that was refused or killed leaves one with none."""
        for folder in (self, *map(RunFolder, reversed(self._earlier()))):
            if folder is not self and (folder.path / "run.json").exists():
                break  # from here on they are of other evidence
            with contextlib.suppress(InputError):  # a resume writes a new verdict, so a damaged one is no obstacle
                if (verdict := folder.verdict()) and verdict.results:
                    return verdict
        return None

    def write_verdict(self, verdict: Verdict, summary: str | None = None) -> None:
        write_atomically(self.path / "summary.md", self.redactor.text(summary or headline(verdict)))
        self._write("verdict.json", verdict, indent=2)

    def server(self, server_id: str) -> ServerRecord:
        return self._read(f"servers/{server_id}/server.json", ServerRecord) or ServerRecord(id=server_id)

    def servers(self) -> list[ServerRecord]:
        return [self.server(path.parent.name) for path in sorted(self.path.glob("servers/*/server.json"))]

    def update_server(self, server_id: str, **fields: Any) -> None:
        self._write(f"servers/{server_id}/server.json", self.server(server_id).model_copy(update=fields), indent=2)

    def boots(self) -> int:
        return sum(len(server.boots) for server in self.servers())

    def recording(self, server_id: str, name: str, evidence: type[E]) -> Recording[E] | None:
        return self._read(f"servers/{server_id}/{name}.json", Recording[evidence])  # type: ignore[valid-type]

    def write_recording(self, server_id: str, name: str, recording: Recording[Any]) -> None:
        self._write(f"servers/{server_id}/{name}.json", recording)

    def forget(self, server_id: str, name: str) -> None:
        (self.path / f"servers/{server_id}/{name}.json").unlink(missing_ok=True)

    def forget_faults(self, *kinds: FaultKind) -> None:
        for path in sorted(self.path.glob("servers/*/*.json")):
            recording = self.recording(path.parent.name, path.stem, Stored)
            if recording and recording.fault and recording.fault.kind in kinds:
                path.unlink()

    def mask_allure_results(self) -> None:
        """Allure copies the exceptions and output of a user's own tests as they are."""
        for path in (*self.allure_results.glob("*.json"), *self.allure_results.glob("*.txt")):
            text = path.read_text(encoding="utf-8", errors="replace")
            if (masked := self.redactor.text(text)) != text:
                write_atomically(path, masked)

    def _write(self, name: str, stored: Stored, indent: int | None = None) -> None:
        data = self.redactor.data(stored.model_dump(exclude_none=True, by_alias=True))
        separators = None if indent else (",", ":")
        write_atomically(self.path / name, json.dumps(data, indent=indent, separators=separators) + "\n")

    def _read(self, name: str, model: type[S]) -> S | None:
        if not (path := self.path / name).exists():
            return None
        stored: S = _recent.parse(path, read_text(path, _MAX_FILE_BYTES), model)
        return stored


class _RecentFiles:
    """Many tests read the same evidence. The text is part of the key, so a file that has changed is parsed anew."""

    def __init__(self) -> None:
        self._parsed: dict[tuple[Path, str, type[Stored]], Any] = {}
        self._lock = threading.Lock()

    def parse(self, path: Path, text: str, model: type[Stored]) -> Any:
        with self._lock:
            stored = self._parsed.pop((path, text, model), None) or _parse(path, text, model)
            # The largest does not count: a baseline's scores may exceed the limit alone, and every draft reads them.
            while len(self._parsed) >= _KEPT_FILES or self._size_but_largest(text) > _KEPT_CHARACTERS:
                del self._parsed[next(iter(self._parsed))]
            self._parsed[path, text, model] = stored
            return stored

    def _size_but_largest(self, text: str) -> int:
        sizes = [len(text), *(len(each) for _, each, _ in self._parsed)]
        return sum(sizes) - max(sizes)


_recent = _RecentFiles()


def _parse(path: Path, text: str, model: type[Stored]) -> Any:
    try:
        data = json.loads(text)
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] != FORMAT:
            raise InputError(f"{path}: has format {data['format']!r}, and this release reads {FORMAT}; upgrade it")
        return model.model_validate(data)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: is damaged: {error.msg}") from error
    except RecursionError as error:
        raise InputError(f"{path}: is damaged: it is nested too deeply") from error
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{path}: is damaged at {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error
    except ValueError as error:
        raise InputError(f"{path}: is damaged: it holds a number that is too long") from error


def headline(verdict: Verdict) -> str:
    return f"## specconform: {outcome_of(verdict)}\n\n{code_span(verdict.summary)}\n"


def outcome_of(verdict: Verdict) -> str:
    return verdict.verdict.upper() + (" (partial)" if verdict.selection.partial else "")
