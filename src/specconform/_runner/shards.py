"""Joins runs of parts of one matrix into one folder, which is then judged as any stored run is."""

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path

from specconform._base.errors import InputError
from specconform._checks.regression.side import REGRESSION
from specconform._evidence.run import Fault, Hardware, Manifest, Recording, Selected
from specconform._evidence.verdict import Result, Verdict
from specconform._probes import PROBES
from specconform._runner.earlier import recorded_matrix
from specconform._runner.folder import RunFolder


def join(paths: Sequence[Path], joined: RunFolder, *, compared: bool) -> None:
    """A case that no finished shard has gets a fault in place of evidence, so the folder stays red when replayed."""
    manifests = {path: RunFolder(path).manifest() for path in paths if (path / "run.json").exists()}
    whole = _one_manifest(manifests, paths)
    cases = recorded_matrix(whole).cases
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
    for case in cases.values():
        if case.id not in owners:
            fault = Fault(kind="error", message=excuses.get(case.id, f"the shard {case.group} is missing"))
            for check in PROBES:
                tests.append(Selected(case=case.id, check=check))
                joined.write_recording(case.id, check, Recording(fault=fault))
    joined.write_manifest(whole)
    joined.write_selection(tests)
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
    return earliest.model_copy(update={"seconds": sum(each.seconds or 0 for each in manifests.values()) or None})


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
