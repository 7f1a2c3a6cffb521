"""The command that runs one test again, from any shell and any folder."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from specconform._base import shell
from specconform._base.plugins import installed
from specconform._base.secrets import is_secret_name
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import LIVE, REGRESSION, Invocation, Origin, Selected
from specconform._matrix.matrix import Matrix
from specconform._runner.plan import redactor_for
from specconform.checks._shared.spec import all_checks

LEAD = "Repeat it with: "
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
# They choose the devices, the caches, the plugins and where servers run.
_AMBIENT = (
    *("SPECCONFORM_CACHE", "SPECCONFORM_LOCKS", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "PYTHONPATH"),
    *("XDG_CACHE_HOME", "CUDA_VISIBLE_DEVICES", "DOCKER_HOST", "KUBECONFIG"),
)
# A local server inherits these from the shell, and they choose its libraries and kernels.
_OF_LIBRARIES = (
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_", "CUBLAS_", "NCCL_", "TORCH", "PYTORCH_", "TRITON_", "FLASHINFER_"),
    *("GGML_", "OMP_", "MKL_"),
)
_SHORTEST_PART = 6  # of a secret; a shorter value is in one by chance
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def inherited(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that change how a server computes, if it runs as a process of ours: an engine's own, and its libraries'."""
    starts = (*_OF_LIBRARIES, *(f"{kind.upper()}_" for kind in installed("engines")))
    return {name: variables[name] for name in sorted(variables) if name.startswith(starts) and name not in _AMBIENT}


def origin_of(matrix: Matrix, folder: Path) -> Origin:
    engines, redactor, secrets = matrix.file.engines.values(), redactor_for(matrix), matrix.secrets()
    read = matrix.source.variables | {name: os.environ[name] for name in _AMBIENT if name in os.environ}
    read |= inherited(os.environ) if any(each.launcher_name == "process" for each in engines) else {}

    def is_secret(name: str, value: str) -> bool:
        in_one = any(value == each or (len(value) >= _SHORTEST_PART and value in each) for each in secrets)
        return bool(value) and (in_one or is_secret_name(name) or redactor.text(value) != value)

    hidden = [name for name, value in read.items() if is_secret(name, value)]
    hidden += (name for engine in engines for name in (engine.api_key_env, *engine.container.pass_env) if name)
    ours = shutil.which("specconform", path=Path(sys.executable).parent) or shutil.which("specconform")
    programs = [
        ours,
        *(shutil.which(each.command[0]) for each in engines if each.command and "/" not in each.command[0]),
    ]
    unusual = (Path(each) for each in programs if each and each != shutil.which(Path(each).name, path=_DEFAULT_PATH))
    return Origin(
        folder=str(folder),
        variables={name: value for name, value in read.items() if name not in hidden},
        secrets=tuple(dict.fromkeys(hidden)),
        path=tuple(dict.fromkeys(str(each.absolute().parent) for each in unusual)),
    )


def with_limits(stored: Origin | None, now: Origin) -> Origin | None:
    """For a replay: the servers are the stored run's, but a matrix that is given again reads its limits anew."""
    if stored is None:
        return None
    of_servers = *_AMBIENT, *inherited(now.variables), *stored.secrets
    read = {name: value for name, value in now.variables.items() if name not in of_servers}
    return stored.model_copy(update={"variables": stored.variables | read})


def keyword_of_check(check: str) -> str:
    """A `-k` expression for all of a check's tests. The checks of other packages share one file."""
    return f"test_{check}.py" if all_checks()[check].shows_speculation else f"test_plugins.py and [{check}-"


def keyword_of(test: Selected, function: str = "") -> str:
    """A `-k` expression for one test. `function` names a user's own test."""
    if test.check == LIVE:
        return f"{function} and {test.case}" if function.isidentifier() else test.case
    load = f"-{test.workload}" + (f"-c{test.concurrency}" if test.load[1] > 1 else "") if test.workload else ""
    start = keyword_of_check(test.check)
    return f"{start}{'' if start.endswith('-') else ' and ['}{test.case}{load}]"


def command(folder: RunFolder, test: Selected, keyword: str, options: Sequence[str] = ()) -> str:
    manifest = folder.manifest()
    origin, given = manifest.origin, manifest.invocation or Invocation()
    words = ["specconform", "run", "--matrix", manifest.matrix_path, *options]
    words += (
        ["--against", given.against] if test.check == REGRESSION and given.against and "--against" not in words else []
    )
    words += [*(given.test_paths if test.check == LIVE else ()), "-k", keyword]
    if origin is None:
        return f"{shell.join(words)}  # this run did not store the variables that its matrix read; set them as it did"
    path = [f'PATH={shell.quote(":".join(origin.path))}:"$PATH"'] if origin.path else []
    secrets = [f'{name}="${{{name}:?}}"' for name in origin.secrets if _IDENTIFIER.fullmatch(name)]
    line = " ".join([*path, *secrets, *shell.assignments(origin.variables), shell.join(words)])
    return f"cd {shell.quote(origin.folder)} && {line}"
