"""All that can be found wrong with a matrix before any boot."""

import inspect
import itertools
import os
from collections.abc import Iterator

from specconform._base import plugins
from specconform._base.errors import SetupError, nearest
from specconform._matrix.matrix import Case, Matrix
from specconform._matrix.profiles import OUTPUT_TOKENS
from specconform._matrix.schema import RANDOM
from specconform._probing.encoding import misfit
from specconform._prompts import named_sets
from specconform._runner.plan import baseline, launcher_class, speculative
from specconform.checks._shared.spec import all_checks
from specconform.engines.engine import Engine, Refusal


@plugins.explaining_mistakes()
def validate(matrix: Matrix) -> None:
    """Raise InputError for what an engine lacks, or what cannot be safe. A file that is absent is left to `missing`."""
    known = [*named_sets(), RANDOM]
    for name, workload in matrix.workloads.items():
        if (dataset := workload.dataset) and dataset not in known:
            cause = f"there is no prompt set called {dataset!r}, and no path; {nearest(dataset, known)}"
            raise matrix.source.error(cause, "workloads", name, "dataset")
    attached: dict[str, Case] = {}
    baselines: dict[str, Engine] = {}  # by group, whose cases share one
    for case in matrix.cases.values():
        if case.engine.url and (first := attached.setdefault(case.engine.url, case)) is not case:
            cause = f"one running server cannot be both {first.id} and {case.id}; give it one model, draft and k"
            raise matrix.source.error(cause, "engines", case.engine_name, "url")
        launcher = launcher_class(matrix, case)
        for method in filter(inspect.isgeneratorfunction, (launcher.start, launcher.reserve)):
            raise SetupError(f"{method.__qualname__} yields, so it needs the decorator @contextlib.contextmanager")
        checked = baselines.get(case.group)
        baselines[case.group] = checked or baseline(matrix, case)
        for adapter in baselines[case.group], speculative(matrix, case):
            try:
                if adapter is not checked:
                    adapter.check()
                    adapter.executable()
                    launcher().check(adapter)
                _check_context(matrix, case, adapter)
            except Refusal as refusal:
                table, name = _place(case, refusal)
                hint = "; keep a draft from an engine with engines = [...]" if refusal.key == "method" else ""
                raise matrix.source.error(f"{case.id}: {refusal}{hint}", table, name, refusal.key) from None


def _check_context(matrix: Matrix, case: Case, adapter: Engine) -> None:
    if (context := adapter.context()) is None:
        return
    sizes = matrix.sizes
    shapes = [(each.input_tokens, each.output_tokens or sizes.of(OUTPUT_TOKENS)) for each in matrix.workloads.values()]
    checks = (check for name, check in all_checks().items() if case.checks.of(name).level != "off")
    shapes += [(None, check.output_tokens(case, sizes)) for check in checks if check.output_tokens]
    for input_tokens, output_tokens in shapes:
        if problem := misfit(context, input_tokens, output_tokens):
            raise Refusal(problem, "", "context")


def _place(case: Case, refusal: Refusal) -> tuple[str, str]:
    tables = {
        "engines": (case.engine_name, case.engine),
        "models": (case.model_name, case.model),
        "drafts": (case.draft_name, case.draft),
    }
    setting_it = (key for key, (_, found) in tables.items() if getattr(found, refusal.key, None))
    table = refusal.table or next(setting_it, "engines")
    return table, tables[table][0]


def missing(matrix: Matrix, case: Case) -> Iterator[str]:
    """What this machine lacks for a case. Another machine may have it, so a plan only mentions it."""
    adapter = speculative(matrix, case)
    engine = adapter.deployment.engine
    if engine.api_key_env and not os.environ.get(engine.api_key_env):
        cause = f"the environment variable {engine.api_key_env} is not set"
        yield str(matrix.source.error(cause, "engines", case.engine_name, "api_key_env"))
    for refusal in (*launcher_class(matrix, case)()._missing(adapter), *adapter._missing()):
        yield str(matrix.source.error(str(refusal), *_place(case, refusal), refusal.key))


def notes(matrix: Matrix) -> list[str]:
    """The settings of the user's own that will not take effect, or could not be checked."""
    of_engines = (note for case in matrix.cases.values() for note in speculative(matrix, case)._notes())
    return [*dict.fromkeys(of_engines), *notes_of_checks(matrix)]


def notes_of_checks(matrix: Matrix) -> list[str]:
    return [note for check in all_checks().values() for note in check.notes(matrix)]


def certain_failures(matrix: Matrix) -> list[str]:
    pairs = itertools.product(matrix.cases.values(), all_checks().values())
    return list(dict.fromkeys(each for case, check in pairs for each in check.will_fail(matrix, case)))
