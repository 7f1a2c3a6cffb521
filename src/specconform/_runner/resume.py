"""A resume keeps all that the run set out to do: its selection, the user's own tests and its approved run."""

import shlex
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.wording import plural
from specconform._evidence.folder import RunFolder, StoredSelection
from specconform._evidence.run import LIVE, REGRESSION, Invocation
from specconform._evidence.traffic import Stored
from specconform._evidence.verdict import Selection, Verdict
from specconform._runner.replay import failed_outside_the_checks
from specconform._runner.selection import is_whole, require_installed_checks
from specconform.checks._shared.comparison import recorded_matrix


class Resumed(Stored):
    """The controller works this out once, and hands it to its workers."""

    invocation: Invocation  # as it was given now, and otherwise as it was stored
    stored: StoredSelection  # these tests stay, whatever the options select
    adds_tests: bool  # whether the options may select further tests of the suite
    adds_own_tests: bool

    def __str__(self) -> str:
        now = self.invocation
        options = {"-k": now.keyword, "-m": now.marker, "--shard": now.shard, "--against": now.against}
        words = [*(word for flag, value in options.items() if value for word in (flag, value)), *now.test_paths]
        kept = f"resuming: the {plural(len(self.stored.tests), 'test')} of that run stay selected"
        return kept + (f", with {shlex.join(words)}" if words else "")


def recall(folder: RunFolder, given: Invocation, *, select_all: bool) -> Resumed:
    """Raises InputError if the run did something that this command cannot do again."""
    require_installed_checks(folder)
    manifest, stored, verdict = folder.manifest(), folder.stored_selection(), folder.last_verdict()
    then = manifest.invocation or _shown_by(verdict.selection if verdict else Selection())
    checks = {each.check for each in stored.tests} | {each.check for each in (verdict.results if verdict else ())}
    had_own_tests = LIVE in checks or bool(stored.own_tests) or failed_outside_the_checks(verdict)
    whole = is_whole(recorded_matrix(manifest), stored.tests)
    selects = select_all or bool(given.keyword or given.marker or given.shard)
    if whole and not (then.keyword or stored.partial):  # nothing is left to add, so the run stays a whole one
        given = given.model_copy(update={"keyword": "", "marker": "", "shard": None})
    filters = given if select_all or given.keyword or given.marker else then
    invocation = Invocation(
        keyword=filters.keyword,
        marker=filters.marker,
        shard=given.shard or then.shard,
        against=given.against or _approved_run(folder, then, needed=REGRESSION in checks),
        test_paths=_test_paths(folder, then, given, needed=had_own_tests),
    )
    unknown = not (stored.tests and stored.complete)
    return Resumed(
        invocation=invocation,
        stored=stored.model_copy(update={"own_tests": stored.own_tests or _live_test_names(verdict)}),
        adds_tests=selects or whole or unknown,
        adds_own_tests=selects or bool(given.test_paths) or unknown or not stored.own_tests,
    )


def _shown_by(selection: Selection) -> Invocation:
    """Release 0.1.0 stored no invocation, but its verdict has a part of it."""
    return Invocation(keyword=selection.keyword, marker=selection.marker, shard=selection.shard)


def _live_test_names(verdict: Verdict | None) -> tuple[str, ...]:
    """In release 0.1.0 only their results name them, as the first word of the summary."""
    words = (each.summary.partition(":")[0] for each in (verdict.results if verdict else ()) if each.check == LIVE)
    return tuple(dict.fromkeys(word for word in words if word.isidentifier()))


def _approved_run(folder: RunFolder, then: Invocation, *, needed: bool) -> str | None:
    if then.against is None:
        if not needed:
            return None
        cause = "it was compared with an approved run, and does not say where that is"
    elif not Path(then.against, "run.json").exists():
        cause = f"its approved run is no longer at {then.against}"
    elif then.approved_run not in (None, RunFolder(Path(then.against)).manifest().started):
        cause = f"its approved run was that of {then.approved_run}, and {then.against} now holds another"
    else:
        return then.against
    raise InputError(f"{folder.path}: cannot resume: {cause}; give --against again")


def _test_paths(folder: RunFolder, then: Invocation, given: Invocation, *, needed: bool) -> tuple[str, ...]:
    """Paths that are given again may stand in for those that have moved. The tests are then matched by name."""
    gone = [path for path in then.test_paths if not Path(path.partition("::")[0]).exists()]
    if not given.test_paths and (gone or (needed and not then.test_paths)):
        cause = f"its tests are no longer at {gone[0]}" if gone else "it ran tests of your own, and does not say where"
        raise InputError(f"{folder.path}: cannot resume: {cause}; give the path of those tests again")
    return tuple(dict.fromkeys([*(path for path in then.test_paths if path not in gone), *given.test_paths]))
