"""The options of a run, and the matrix that they lead to."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from specconform._base.errors import InputError, nearest
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Invocation
from specconform._matrix.matrix import Matrix
from specconform._runner import earlier, plan, resume
from specconform._runner.selection import require_installed_checks
from specconform._runner.validation import validate
from specconform.checks._shared.comparison import recorded_matrix

_SECONDS_IN = {"h": 3600, "m": 60, "s": 1}
_PART_OF_TIME = r"\s*(\d{1,9}(?:\.\d+)?) ?(h|m(?:in)?|s)\s*"


@dataclass(frozen=True)
class Options:
    here: Path
    matrix: str | None = None
    out: Path | None = None
    earlier: Path | None = None  # the stored run that this one starts from
    replay: bool = False  # judge it again; otherwise finish it
    against: Path | None = None
    shard: str | None = None
    device: str = "cpu"  # picks the bundled matrix
    keyword: str = ""
    marker: str = ""
    select_all: bool = False  # `-k ""` was given, which lifts a resumed run's -k and -m
    test_paths: tuple[str, ...] = ()  # of the user's own tests
    resumed: resume.Resumed | None = None
    budget: float | None = None  # seconds, for this command
    like: Path | None = None  # a stored run to take speeds from

    @property
    def invocation(self) -> Invocation:
        against = str(self.against) if self.against else None
        return Invocation(
            keyword=self.keyword, marker=self.marker, shard=self.shard, test_paths=self.test_paths, against=against
        )

    def resuming(self, resumed: resume.Resumed) -> "Options":
        now = resumed.invocation
        selection = replace(self, keyword=now.keyword, marker=now.marker, shard=now.shard, test_paths=now.test_paths)
        return replace(selection, against=Path(now.against) if now.against else None, resumed=resumed)


def budget_seconds(text: str) -> float:
    parts = re.findall(_PART_OF_TIME, text) if re.fullmatch(f"(?:{_PART_OF_TIME})+", text) else []
    if not (seconds := sum(float(number) * _SECONDS_IN[unit[0]] for number, unit in parts)):
        raise InputError(f"--budget {text!r} is not a time; write it as 90s, 30m or 1h30m")
    return seconds


def recalled(options: Options) -> Options:
    """For a resume, these options together with those that the stored run was given."""
    if options.earlier is None or options.replay:
        return options
    if options.shard is not None:
        load_matrix(options)  # a misspelt shard is refused, even where it would add nothing
    resumed = resume.recall(RunFolder(options.earlier), options.invocation, select_all=options.select_all)
    return options.resuming(resumed)


def load_matrix(options: Options) -> Matrix:
    matrix = _matrix(options)
    if options.shard is not None and options.shard not in (groups := plan.groups(matrix)):
        raise matrix.source.error(f"there is no shard {options.shard!r}; {nearest(options.shard, groups)}")
    return matrix


def _matrix(options: Options) -> Matrix:
    manifest = None
    if options.earlier:
        require_installed_checks(stored := RunFolder(options.earlier))
        manifest = stored.manifest()
    given = manifest.matrix_path if manifest and options.matrix is None else options.matrix
    path = plan.find_matrix(given, options.here, options.device)
    if manifest and options.replay:
        if options.matrix is None:
            return recorded_matrix(manifest)
        matrix = Matrix.load(path, unexpanded=earlier.RECORDED_TABLES)
        earlier.require_same_traffic(matrix, manifest, "replay")
        return earlier.with_limits_of(matrix, manifest)
    matrix = Matrix.load(path)
    validate(matrix)
    if manifest:
        earlier.require_same_traffic(matrix, manifest, "resume")
    return matrix
