"""Which servers a matrix needs."""

import os
import re
from dataclasses import replace
from pathlib import Path

from specconform._base.errors import nearest
from specconform._base.folders import bundled, typed_path
from specconform._base.secrets import Redactor, ambient_secrets
from specconform._engines import RECIPES
from specconform._engines.recipe import Deployment, Recipe, Speculation, Weights
from specconform._evidence.run import Settings
from specconform._matrix.matrix import Case, Matrix
from specconform._matrix.schema import Draft, Model

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


def find_matrix(given: str | None, folder: Path, device: str) -> Path:
    if given is not None:
        return typed_path(folder, given)
    return local if (local := folder / "specconform.toml").exists() else bundled("fixtures", f"{device}.toml")


def redactor_for(matrix: Matrix | None) -> Redactor:
    engines = matrix.file.engines.values() if matrix else ()
    keys = [os.environ.get(engine.api_key_env, "") for engine in engines if engine.api_key_env]
    return Redactor([*ambient_secrets(), *keys, *(matrix.secrets() if matrix else ())])


def groups(matrix: Matrix) -> dict[str, list[Case]]:
    grouped: dict[str, list[Case]] = {}
    for case in matrix.cases.values():
        grouped.setdefault(case.group, []).append(case)
    return grouped


def speculative(matrix: Matrix, case: Case) -> Recipe:
    shared, draft = _deployment(matrix, case), case.draft
    drafter = _weights(matrix, draft.model, draft) if draft.model else None
    deployment = replace(
        shared,
        speculation=Speculation(draft.method, case.k, drafter),
        args=(*shared.args, *draft.args),
        env={**shared.env, **draft.env},
    )
    return _recipe_class(matrix, case)(deployment)


def baseline(matrix: Matrix, case: Case, like: Settings | None = None) -> Recipe:
    """The same server without the draft, held to the limits that the speculative one reported."""
    recipe_class, deployment = _recipe_class(matrix, case), _deployment(matrix, case)
    if like and recipe_class.lowers_limits:
        deployment = replace(
            deployment, context=like.context, max_sequences=like.max_sequences or deployment.max_sequences
        )
    return recipe_class(deployment)


def command_line(recipe: Recipe, port: str) -> list[str]:
    # Inside a container the server must listen on every address; Docker publishes it on loopback alone.
    return [*recipe.executable(), *recipe.flags("0.0.0.0" if recipe.deployment.engine.image else "127.0.0.1", port)]


def _recipe_class(matrix: Matrix, case: Case) -> type[Recipe]:
    kind = case.engine.kind or case.engine_name
    if (found := RECIPES.get(re.sub(r"[._-]", "", kind))) is None:
        cause = f"unknown kind {kind!r}" if case.engine.kind else "needs a kind, since its name is not one"
        raise matrix.source.error(f"{cause}; {nearest(kind, RECIPES)}", "engines", case.engine_name, "kind")
    return found


def _deployment(matrix: Matrix, case: Case) -> Deployment:
    engine, model = case.engine, case.model
    if engine.command and "/" in engine.command[0]:
        # Not resolved: a virtual environment's programs are links that must stay where they are.
        program = typed_path(matrix.source.path.parent, engine.command[0])
        engine = engine.model_copy(update={"command": [os.path.normpath(program), *engine.command[1:]]})
    mounts = [
        f"{matrix.local(host)}:{rest}" for host, _, rest in (mount.partition(":") for mount in engine.container.mounts)
    ]
    return Deployment(
        engine=engine.model_copy(update={"container": engine.container.model_copy(update={"mounts": mounts})}),
        device=matrix.file.device,
        model=_weights(matrix, model.path, model),
        speculation=None,
        args=(*engine.args, *model.args),
        env=engine.env | model.env,
        context=model.context or engine.context,
        max_sequences=model.max_sequences or engine.max_sequences,
        tensor_parallel=model.tensor_parallel or engine.tensor_parallel or 1,
        memory_share=model.memory_share or engine.memory_share,
        busiest=matrix.busiest[case.group],
    )


def _weights(matrix: Matrix, path: str, table: Model | Draft) -> Weights:
    on_hub = _HUB_ID.fullmatch(path) and not path.lower().endswith(".gguf") and not matrix.local(path).exists()
    return Weights(path if on_hub else matrix.local(path), table.revision, table.quant)
