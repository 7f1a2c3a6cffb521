"""All that can be found wrong with a matrix before any boot."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from specconform._base.errors import nearest
from specconform._base.secrets import Redactor, ambient_secrets, is_secret_name, secrets_in_arguments
from specconform._engines.recipe import Recipe, Refusal
from specconform._matrix.limits import for_workload
from specconform._matrix.matrix import Case, Matrix
from specconform._matrix.references import validate_references
from specconform._matrix.schema import RANDOM
from specconform._probes.encoding import misfit
from specconform._prompts import named_sets
from specconform._runner.plan import baseline, speculative


def validate(matrix: Matrix) -> None:
    """Raise InputError for what an engine lacks, or what cannot be safe. Looks at no file that a run would need."""
    validate_references(matrix)
    known = [*named_sets(), RANDOM]
    for name, workload in matrix.workloads.items():
        if workload.dataset and workload.dataset not in known:
            cause = (
                f"there is no prompt set called {workload.dataset!r}, and no path; {nearest(workload.dataset, known)}"
            )
            raise matrix.source.error(cause, "workloads", name, "dataset")
    attached: dict[str, Case] = {}
    ambient = Redactor(ambient_secrets())
    for case in matrix.cases.values():
        if case.engine.url and (first := attached.setdefault(case.engine.url, case)) is not case:
            cause = f"one running server cannot be both {first.id} and {case.id}; give it one model, draft and k"
            raise matrix.source.error(cause, "engines", case.engine_name, "url")
        for recipe in baseline(matrix, case), speculative(matrix, case):
            try:
                recipe.check()
                recipe.executable()
                _check_container(recipe, ambient)
                _check_context(matrix, case, recipe)
            except Refusal as refusal:
                table, name = _place(case, refusal)
                hint = "; keep a draft from an engine with engines = [...]" if refusal.key == "method" else ""
                raise matrix.source.error(f"{case.id}: {refusal}{hint}", table, name, refusal.key) from None


def _check_context(matrix: Matrix, case: Case, recipe: Recipe) -> None:
    if (context := recipe.context()) is None:
        return
    sizes, checks = matrix.sizes, case.checks
    shapes = [(each.input_tokens, each.output_tokens or sizes.output_tokens) for each in matrix.workloads.values()]
    timed = checks.cold_start, checks.memory
    shapes += [(None, limits.output_tokens or sizes.timed_tokens) for limits in timed if limits.level != "off"]
    for input_tokens, output_tokens in shapes:
        if problem := misfit(context, input_tokens, output_tokens):
            raise Refusal(problem, "", "context")


def _check_container(recipe: Recipe, ambient: Redactor) -> None:
    deployment = recipe.deployment
    if not deployment.engine.image or deployment.engine.container.trusted:
        return
    advice = "an untrusted image gets no secrets; leave it out, or set container.trusted = true"
    for name, value in deployment.env.items():
        if is_secret_name(name) or ambient.text(value) != value:
            raise Refusal(f"{name} holds a secret, and {advice}", "", "env")
    if secrets_in_arguments(deployment.args) or any(ambient.text(arg) != arg for arg in deployment.args):
        raise Refusal(f"an argument holds a secret, and {advice}", "", "args")


def _place(case: Case, refusal: Refusal) -> tuple[str, str]:
    tables = {
        "engines": (case.engine_name, case.engine),
        "models": (case.model_name, case.model),
        "drafts": (case.draft_name, case.draft),
    }
    table = refusal.table or next(
        (key for key, (_, found) in tables.items() if getattr(found, refusal.key, None)), "engines"
    )
    return table, tables[table][0]


def missing(matrix: Matrix, case: Case) -> Iterator[str]:
    """What this machine lacks for a case. Another machine may have it, so a plan only mentions it."""
    recipe = speculative(matrix, case)
    engine = recipe.deployment.engine
    if engine.api_key_env and not os.environ.get(engine.api_key_env):
        cause = f"the environment variable {engine.api_key_env} is not set"
        yield str(matrix.source.error(cause, "engines", case.engine_name, "api_key_env"))
    if engine.url:
        return
    if engine.command and not shutil.which(engine.command[0], path=recipe.deployment.env.get("PATH")):
        yield str(
            matrix.source.error(f"there is no program {engine.command[0]}", "engines", case.engine_name, "command")
        )
    places = ("models", case.model_name, "path"), ("drafts", case.draft_name, "model")
    for weights, keys in zip(recipe.deployment.weights, places, strict=False):
        if isinstance(weights.source, Path) and not weights.source.exists():
            yield str(matrix.source.error(f"{weights.source} does not exist", *keys))


def unreachable_floors(matrix: Matrix, case: Case) -> Iterator[str]:
    """No reason to refuse a sweep over k, but that case is sure to fail."""
    limits = case.checks.acceptance
    for workload in matrix.workloads_of(case) if limits.level != "off" else ():
        if (floor := for_workload(limits.min_length, workload) or 1) > case.k + 1:
            yield (
                f"{case.id} cannot reach min_length {floor:g}: its accept length is at most k + 1 = {case.k + 1}; "
                f'give it a floor of its own under [cases."{case.id}".checks.acceptance]'
            )
