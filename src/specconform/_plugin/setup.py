"""Gives each process its part: the controller owns the run folder and the verdict, and workers record and judge."""

import itertools
import os
import re
import signal
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from specconform._base.errors import InputError, SpecconformError
from specconform._base.folders import typed_path
from specconform._base.progress import ProgressLog
from specconform._base.wording import inert
from specconform._evidence.folder import RunFolder
from specconform._plugin.abort_handler import AbortHandler
from specconform._plugin.collector import MARKER, Collector
from specconform._plugin.controller import Controller
from specconform._plugin.selection import SelectionRecorder
from specconform._plugin.worker import Worker
from specconform._probing.sampler import PromptSampler
from specconform._runner import plan
from specconform._runner.approved import Approved
from specconform._runner.context import RunContext
from specconform._runner.options import Options, budget_seconds, load_matrix, recalled
from specconform._runner.resume import Resumed
from specconform._runner.run import Run

_ALLURE_TEST_PLAN = "ALLURE_TESTPLAN_PATH"


def set_up(config: pytest.Config) -> None:
    for device in ("gpu", "cpu"):
        config.addinivalue_line("markers", f"{device}: a specconform case whose matrix has device = {device!r}")
    config.addinivalue_line("markers", f"{MARKER}(name): private; the specconform check that a suite file specifies")
    _ignore_allure_test_plan(config)
    try:
        _register(config, _options(config))
    except (SpecconformError, OSError) as error:
        raise pytest.UsageError(inert(plan.redactor_for(None).text(str(error)))) from None


def _register(config: pytest.Config, options: Options) -> None:
    register = config.pluginmanager.register
    if config.option.collectonly or config.option.showfixtures or config.option.markers:
        options = recalled(options)
        _select_as_resumed(config, options)
        register(Collector(load_matrix(options), options, _approved(options)), "specconform-collector")
        return
    register(AbortHandler(), "specconform-mishaps")
    progress = _progress(config)
    _interrupt_on_sigterm(config)
    if from_controller := getattr(config, "workerinput", None):
        path = Path(from_controller["specconform_folder"])
        options = replace(options, earlier=options.earlier and path)  # the controller has copied it there
        if resumed := from_controller.get("specconform_resumed"):
            options = options.resuming(Resumed.model_validate_json(resumed))
        matrix = load_matrix(options)
        folder = RunFolder(path, plan.redactor_for(matrix))
        context = RunContext(matrix, folder, PromptSampler(matrix, progress), progress, _approved(options))
        config.option.loadgroup = True
    else:
        run = Run(options, progress)
        options, folder, context = run.options, run.folder, run.context
        register(Controller(run, config.option.allure_report_dir), "specconform-controller")
        if config.getoption("dist", "no") != "no":
            config.option.dist = "loadgroup"  # any other mode would spread a group over workers, and boot it on each
    progress.mask = folder.redactor.text
    config.option.allure_report_dir = str(folder.allure_results)
    config.option.clean_alluredir = False
    _select_as_resumed(config, options)
    collector = Collector(context.matrix, options, context.approved)
    register(collector, "specconform-collector")
    register(
        Worker(context, options, workers=from_controller["workercount"] if from_controller else 0), "specconform-worker"
    )
    if not from_controller or from_controller["workerid"] == "gw0":
        register(SelectionRecorder(collector, folder), "specconform-selection")


def _ignore_allure_test_plan(config: pytest.Config) -> None:
    """A CI system sets it for a project's own tests, and Allure would deselect every test that it does not list."""
    if (path := os.environ.pop(_ALLURE_TEST_PLAN, None)) is not None:
        config.add_cleanup(lambda: os.environ.update({_ALLURE_TEST_PLAN: path}))


def _select_as_resumed(config: pytest.Config, options: Options) -> None:
    if options.resumed:
        config.option.keyword, config.option.markexpr = options.keyword, options.marker
        given = _test_paths(config)
        config.args = [*config.args, *(path for path in options.test_paths if path not in given)]


def _test_paths(config: pytest.Config) -> tuple[str, ...]:
    """Those of pytest's arguments that are not our suites, whether in a clone or in the package."""
    found = []
    for argument in config.args:
        file, colons, test = argument.partition("::")
        path = (config.invocation_params.dir / file).resolve()
        folder = path if path.is_dir() else path.parent
        if not (folder.name == "suites" and (folder / "test_regression.py").exists()):
            found.append(f"{path}{colons}{test}")
    return tuple(found)


def _approved(options: Options) -> Approved | None:
    return Approved(options.against) if options.against else None


def _options(config: pytest.Config) -> Options:
    marker = config.option.markexpr
    wants_gpu = re.search(r"\bgpu\b|\bnot\s+cpu\b", re.sub(r"\bnot\s+gpu\b", "", marker))
    here, replay, resume = config.invocation_params.dir, config.option.spec_replay, config.option.spec_resume
    if replay is not None and resume is not None:
        raise InputError("give either a run to replay or a run to resume, not both")

    def resolved(given: str | None) -> Path | None:
        # At once: reports/latest is about to point at this run.
        return None if given is None else typed_path(here, given).resolve()

    return Options(
        here=here,
        matrix=config.option.spec_matrix,
        out=resolved(config.option.spec_out or None),
        earlier=resolved(resume if replay is None else replay),
        replay=replay is not None,
        against=resolved(config.option.spec_against),
        shard=config.option.spec_shard and config.option.spec_shard.lower(),
        device="gpu" if wants_gpu else "cpu",
        keyword=config.option.keyword,
        marker=marker,
        select_all=("-k", "") in itertools.pairwise(config.invocation_params.args),
        test_paths=_test_paths(config),
        budget=None if config.option.spec_budget is None else budget_seconds(config.option.spec_budget),
        like=resolved(config.option.spec_like),
    )


def _progress(config: pytest.Config) -> ProgressLog:
    """Writes to the real standard error, which pytest has not captured yet and which workers share."""
    stream = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    config.add_cleanup(stream.close)
    return ProgressLog(stream.write)


def _interrupt_on_sigterm(config: pytest.Config) -> None:
    """A cancelled job then stops its server and writes its verdict, as Ctrl-C does."""

    def restore() -> None:
        signal.signal(signal.SIGTERM, before)

    if threading.current_thread() is threading.main_thread():
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        config.add_cleanup(restore)
