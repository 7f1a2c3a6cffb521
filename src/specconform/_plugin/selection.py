"""Stores which tests were selected, so that a resume can select them again and a verdict can say what it lacks."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from specconform._evidence.folder import RunFolder, StoredSelection
from specconform._evidence.run import LIVE, REGRESSION, Selected
from specconform._plugin.collector import Collector
from specconform._plugin.items import function_of, is_own, name_of, selected


class SelectionRecorder:
    def __init__(self, collector: Collector, folder: RunFolder) -> None:
        self._collector, self._folder = collector, folder

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        offered, options = self._collector.offered, self._collector.options
        if offered is None:  # the collection broke off, and must not replace what a run had selected before
            return
        tests = [test for test in map(selected, session.items) if test]
        if options.replay:
            stored = self._folder.stored_selection()
            partial = stored.partial or bool(options.keyword)
            self._folder.write_selection(tests, own_tests=stored.own_tests, partial=partial)
            return
        stored = options.resumed.stored if options.resumed else StoredSelection(tests=())
        own, cases = [item for item in session.items if is_own(item)], {test.case for test in tests}
        dropped = (selected(item) for item in {*filter(is_own, offered)}.difference(own))
        present = {self._folder.redactor.text(name) for item in own for name in _names_without_parameters(item)}
        missing = [name for name in stored.own_tests if name.partition("[")[0] not in present]
        files = {path.resolve() for path in {item.path for item in offered}}
        given = (Path(path.partition("::")[0]) for path in options.test_paths)
        empty = [path for path in given if not any(file.is_relative_to(path) for file in files)]
        for path in empty:
            message = f"no test was found in {path}, so the run is partial; pytest looks for test_* in test_*.py"
            warnings.warn_explicit(message, pytest.PytestCollectionWarning, str(path), 0)
        self._folder.write_selection(
            [*tests, *self._lost(stored.tests, tests, offered)],
            own_tests=(*map(name_of, own), *missing),
            missing=tuple(missing),
            partial=bool(empty) or any(test is None or test.case in cases for test in dropped),
            complete=not session.testsfailed,
        )

    def _lost(
        self, stored: Sequence[Selected], tests: Sequence[Selected], offered: Sequence[pytest.Item]
    ) -> Iterator[Selected]:
        """Tests of the resumed run that will not run. They stay in the selection, and so end as errors."""
        cases, running = self._collector.matrix.cases, set(tests)
        exist = {test for test in map(selected, offered) if test}
        collected = {(test.case, test.check) for test in exist}
        for test in dict.fromkeys(stored):
            if test in running or test.case not in cases:
                continue
            asked = test.check in (LIVE, REGRESSION) or not cases[test.case].checks.unasked(test.check)
            # A load that its check no longer has went with a floor of the matrix, and is not lost.
            if test in exist or (asked and (test.case, test.check) not in collected):
                yield test


def _names_without_parameters(item: pytest.Item) -> tuple[str, str]:
    return name_of(item).partition("[")[0], function_of(item)
