"""Joins runs of parts of one matrix into one folder, which is then judged as any stored run is."""

import itertools
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from specconform._base.errors import InputError
from specconform._evidence.folder import RunFolder, StoredSelection
from specconform._evidence.run import LIVE, REGRESSION, Fault, Hardware, Invocation, Manifest, Recording, Selected
from specconform._evidence.verdict import Result, Verdict
from specconform._matrix.matrix import Matrix
from specconform._runner import versions
from specconform._runner.selection import left_out, require_installed_checks
from specconform.checks._shared.comparison import name_of, recorded_matrix
from specconform.checks._shared.spec import recorded_checks


@dataclass(frozen=True)
class _Shard:
    path: Path
    tests: Sequence[Selected]  # of the matrix's cases
    stored: StoredSelection
    keyword: str


def join(paths: Sequence[Path], joined: RunFolder, *, compared: bool) -> None:
    """A case that no finished shard has gets a fault in place of evidence, so the folder stays red when replayed."""
    manifests = {path: RunFolder(path).manifest() for path in paths if (path / "run.json").exists()}
    for path in manifests:
        require_installed_checks(RunFolder(path))
    whole = _one_manifest(manifests, paths)
    matrix = recorded_matrix(whole)
    cases = matrix.cases
    finished: list[_Shard] = []
    owners: dict[str, Path] = {}
    tests: list[Selected] = []
    results: list[Result] = []
    excuses: dict[str, str] = {}
    for path, manifest in manifests.items():
        shard = RunFolder(path)
        verdict, own = shard.verdict(), [test for test in shard.selection() if test.case in cases]
        if verdict is None or not verdict.finished:
            why = f"the shard {path.name} did not finish: {verdict.summary if verdict else 'it has no verdict'}"
            excuses |= {test.case: why for test in own}
            continue
        if not compared and any(result.check == REGRESSION and result.blocks for result in verdict.results):
            raise InputError(f"{path}: is red against an approved run; give the merge --against too")
        for test in own:
            if owners.setdefault(test.case, path) != path:
                raise InputError(f"{owners[test.case]} and {path} both have {test.case}; merge only one of them")
        _copy_servers(shard, joined, {test.case for test in own}, manifest.hardware)
        tests += own
        results += verdict.results
        finished.append(_Shard(path, own, shard.stored_selection(), verdict.selection.keyword))
    _require_one_selection(matrix, finished)
    for conflict in versions.conflicts(cases, joined.servers()):
        raise InputError(f"these shards are not one run of one engine: {conflict}; run the older shard again")
    for case in cases.values():
        if case.id not in owners:
            fault = Fault(kind="error", message=excuses.get(case.id, f"the shard {case.group} is missing"))
            for check in recorded_checks():
                tests.append(Selected(case=case.id, check=check))
                joined.write_recording(case.id, check, Recording(fault=fault))
    joined.write_manifest(whole)
    own_tests = [name for shard in finished for name in shard.stored.own_tests]
    joined.write_selection(tests, own_tests=tuple(dict.fromkeys(own_tests)), partial=_lack_own_tests(finished))
    # Only for the results of the user's own tests, which leave no evidence.
    joined.write_verdict(Verdict(verdict="error", summary="not judged yet", results=tuple(results)))


def _one_manifest(manifests: dict[Path, Manifest], paths: Sequence[Path]) -> Manifest:
    if not manifests:
        verdicts = (RunFolder(path).verdict() for path in paths)
        causes = "".join(f"; {summary}" for summary in dict.fromkeys(v.summary for v in verdicts if v))
        raise InputError(f"there is no shard to merge: no run.json in {', '.join(map(str, paths))}{causes}")
    (first, earliest), *others = sorted(manifests.items(), key=lambda entry: entry[1].started)
    for path, manifest in others:
        ours, theirs = earliest.matrix, manifest.matrix
        if differing := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            raise InputError(f"{first} and {path} are shards of different matrices: they differ in {differing[0]}")
    seconds = sum(each.seconds or 0 for each in manifests.values()) or None
    # A resume of the merged run needs the user's tests, but is not held to the first shard's --shard or -k.
    test_paths = (path for each in manifests.values() if each.invocation for path in each.invocation.test_paths)
    invocation = Invocation(test_paths=tuple(dict.fromkeys(test_paths)))
    return earliest.model_copy(update={"seconds": seconds, "invocation": invocation})


def _require_one_selection(matrix: Matrix, shards: Sequence[_Shard]) -> None:
    """Shards may divide the cases in any way, but each must hold its cases to the same tests."""
    cases = {shard.path: dict.fromkeys(test.case for test in shard.tests) for shard in shards}
    lacking = {s.path: list(left_out(matrix, (matrix.cases[name] for name in cases[s.path]), s.tests)) for s in shards}
    for shard, other in itertools.permutations(shards, 2):
        if not lacking[shard.path] or not other.tests or (shard.keyword and shard.keyword == other.keyword):
            continue
        ran = {
            name
            for test in other.tests
            if test.check != LIVE and matrix.cases[test.case].checks.of(test.check).level != "off"
            for name in (test.check, name_of(test))
        }
        for test in lacking[shard.path]:
            if name_of(test) in ran or not lacking[other.path]:
                raise InputError(
                    f"{shard.path} and {other.path} are shards of different selections: only the first leaves out "
                    f"{name_of(test)}, for {test.case}; run it again, or resume it with -k ''"
                )


def _lack_own_tests(shards: Sequence[_Shard]) -> bool:
    """A user's tests may be meant for one model. So shards that differ in them still merge, but not as a whole run."""
    live = {any(test.check == LIVE for test in shard.tests) for shard in shards}
    named = {frozenset(name.partition("[")[0] for name in shard.stored.own_tests) for shard in shards}
    return len(live) > 1 or len(named) > 1 or any(shard.stored.partial for shard in shards)


def _copy_servers(shard: RunFolder, joined: RunFolder, cases: set[str], hardware: Hardware) -> None:
    """Shards that split a group have a baseline each, under one name."""
    servers = {server.id: server for server in shard.servers()}
    baselines = {servers[case].baseline for case in cases if case in servers}
    renamed: dict[str | None, str] = {}
    for name in filter((cases | baselines).__contains__, servers):
        choices = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        renamed[name] = next(choice for choice in choices if not (joined.path / "servers" / choice).exists())
        shutil.copytree(shard.path / "servers" / name, joined.path / "servers" / renamed[name], symlinks=True)
    for name, server in servers.items():
        if name in renamed:
            logs = (f"servers/{renamed[name]}/{Path(boot.log).name}" for boot in server.boots)
            joined.update_server(
                renamed[name],
                id=renamed[name],
                baseline=renamed.get(server.baseline),
                boots=tuple(boot.model_copy(update={"log": log}) for boot, log in zip(server.boots, logs, strict=True)),
                hardware=server.hardware or hardware,
            )
