"""Which servers a matrix needs."""

import contextlib
import inspect
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from specconform._base import plugins
from specconform._base.errors import SetupError, SpecconformError, nearest
from specconform._base.folders import bundled, typed_path
from specconform._base.secrets import Redactor, ambient_secrets
from specconform._evidence.run import ServerSettings
from specconform._matrix.checks import installed_checks
from specconform._matrix.matrix import Case, Matrix
from specconform._matrix.schema import Draft, Model
from specconform.engines.engine import Deployment, Engine, Speculation, Weights
from specconform.launchers.launcher import Launcher

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


def find_matrix(given: str | None, folder: Path, device: str) -> Path:
    if given is not None:
        return typed_path(folder, given)
    return local if (local := folder / "specconform.toml").exists() else bundled("fixtures", f"{device}.toml")


def redactor_for(matrix: Matrix | None) -> Redactor:
    engines = matrix.file.engines.values() if matrix else ()
    keys = [os.environ.get(engine.api_key_env, "") for engine in engines if engine.api_key_env]
    return Redactor([*ambient_secrets(), *keys, *(_secrets(matrix) if matrix else ())])


def _secrets(matrix: Matrix) -> list[str]:
    secrets = matrix.secrets()
    for case in matrix.cases.values():
        with contextlib.suppress(SpecconformError):  # a stored run is read where its engine may not be installed
            secrets += speculative(matrix, case)._secrets()
    return secrets


def groups(matrix: Matrix) -> dict[str, list[Case]]:
    grouped: dict[str, list[Case]] = {}
    for case in matrix.cases.values():
        grouped.setdefault(case.group, []).append(case)
    return grouped


def speculative(matrix: Matrix, case: Case) -> Engine:
    shared, draft = _deployment(matrix, case), case.draft
    drafter = replace(_weights(matrix, case, draft.model, draft), _method=draft.method) if draft.model else None
    speculation = Speculation(draft.method, case.k, drafter)
    args, env = (*shared.args, *_arguments(matrix, case, draft.args)), {**shared.env, **draft.env}
    return _adapter_class(matrix, case)(replace(shared, speculation=speculation, args=args, env=env))


def baseline(matrix: Matrix, case: Case, like: ServerSettings | None = None) -> Engine:
    """The same server without the draft, held to the limits that the speculative one reported."""
    adapter_class, deployment = _adapter_class(matrix, case), _deployment(matrix, case)
    if like and adapter_class.lowers_limits:
        max_sequences = like.max_sequences or deployment.max_sequences
        deployment = replace(deployment, context=like.context, max_sequences=max_sequences)
    return adapter_class(deployment)


def gpu_count(matrix: Matrix, cases: Iterable[Case]) -> int:
    """What a group must hold. A draft's arguments may put its drafter on a card of its own."""
    servers = (server for case in cases for server in (baseline(matrix, case), speculative(matrix, case)))
    return max(server.gpu_count() for server in servers) if matrix.file.device == "gpu" else 0


def launcher_class(matrix: Matrix, case: Case) -> type[Launcher]:
    launchers, name = plugins.installed("launchers"), case.engine.launcher_name
    if name not in launchers:
        cause = f"no launcher {name!r} is installed; {nearest(name, launchers)}"
        raise matrix.source.error(cause, "engines", case.engine_name, "launcher")
    launcher: type[Launcher] = _subclass_of(Launcher, name, launchers[name])
    return launcher


def _subclass_of(base: type, name: str, loaded: Any) -> Any:
    if not (isinstance(loaded, type) and issubclass(loaded, base)) or inspect.isabstract(loaded):
        raise SetupError(f"the entry point {name} must name a complete subclass of specconform.{base.__name__}")
    return loaded


def _adapter_class(matrix: Matrix, case: Case) -> type[Engine]:
    kind, engines = case.engine.kind or case.engine_name, plugins.installed("engines")
    if (found := engines.get(kind) or engines.get(re.sub(r"[._-]", "", kind))) is None:
        cause = f"unknown kind {kind!r}" if case.engine.kind else "needs a kind, since its name is not one"
        raise matrix.source.error(f"{cause}; {nearest(kind, engines)}", "engines", case.engine_name, "kind")
    adapter: type[Engine] = _subclass_of(Engine, kind, found)
    return adapter


def _deployment(matrix: Matrix, case: Case) -> Deployment:
    engine, model = case.engine, case.model
    if engine.command and not engine.image and "/" in engine.command[0]:
        # Not resolved: a virtual environment's programs are links that must stay where they are.
        program = typed_path(matrix.source.path.parent, engine.command[0])
        engine = engine.model_copy(update={"command": [os.path.normpath(program), *engine.command[1:]]})
    parts = (mount.partition(":") for mount in engine.container.mounts)
    mounts = [f"{matrix.local(host)}:{rest}" for host, _, rest in parts]
    return Deployment(
        engine=engine.model_copy(update={"container": engine.container.model_copy(update={"mounts": mounts})}),
        device=matrix.file.device,
        model=_weights(matrix, case, model.path, model),
        speculation=None,
        args=_arguments(matrix, case, [*engine.args, *model.args]),
        env=engine.env | model.env,
        context=model.context or engine.context,
        max_sequences=model.max_sequences or engine.max_sequences,
        tensor_parallel=model.tensor_parallel or engine.tensor_parallel or 1,
        memory_share=model.memory_share or engine.memory_share,
        busiest=matrix.busiest[case.group],
        watchdog=matrix.file.watchdog,
        _largest_k=max(other.k for other in matrix.cases.values() if other.group == case.group),
        _limits_cost=any(check.limits_memory_cost(case) for check in installed_checks().values()),
    )


def _arguments(matrix: Matrix, case: Case, args: list[str]) -> tuple[str, ...]:
    """A server runs in the current folder. A config file that is not there is looked for beside the matrix."""
    flags = () if case.engine.launcher_name == "kubernetes" else _adapter_class(matrix, case)._file_flags

    def located(flag: str, word: str) -> str:
        beside = flag in flags and not os.path.exists(word) and os.path.isfile(matrix.local(word))  # noqa: PTH110, PTH113
        return str(matrix.local(word)) if beside else word

    return tuple(map(located, ["", *args], args))


def _weights(matrix: Matrix, case: Case, path: str, table: Model | Draft) -> Weights:
    if case.engine.launcher_name == "kubernetes" and path.startswith("/"):  # this host's links mean nothing in a pod
        return Weights(Path(path), table.revision, table.quant)
    on_hub = _HUB_ID.fullmatch(path) and not path.lower().endswith(".gguf") and not matrix.local(path).exists()
    return Weights(path if on_hub else matrix.local(path), table.revision, table.quant)
