"""Finds the GGUF file for a model and quant: as given, picked from a repository, or made from a checkpoint."""

import hashlib
import re
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath

from specconform._base.errors import SetupError
from specconform._base.folders import Progress, cache, make_once
from specconform._downloads import hub
from specconform.engines.engine import Refusal, Weights

_UNQUANTIZED = "f16"
_PART = re.compile(r"-(\d{5})-of-\d{5}\.gguf$")
# A drafter for one of these methods is published beside its target, under a name such as mtp-MODEL-Q8_0.gguf.
_SIDECARS = ("mtp", "dflash", "eagle3", "dspark")
_CHECKPOINT_FILES = ("config.json", "tokenizer*.json", "chat_template.jinja", "*.safetensors")


def check(weights: Weights, table: str) -> None:
    if weights.quant and not re.fullmatch(r"[\w.-]+", weights.quant) and not _is_file(weights):
        raise Refusal(f"{weights.quant!r} is not the name of a GGUF quant, such as q8_0", table, "quant")
    if names := _local_ggufs(weights):
        try:
            _pick(names, weights)
        except SetupError as error:
            raise Refusal(str(error), table, "quant") from error


def location(weights: Weights) -> Path:
    """Where the file is, or will be once it has been provided. Needs no network."""
    if _is_file(weights):
        return Path(weights.source)
    if names := _local_ggufs(weights):
        return Path(weights.source, _pick(names, weights)[0])
    folder = _folder(weights, weights.quant)
    return min(folder.glob("*.gguf"), default=folder / _file_name(weights, weights.quant))


def parts_of(first: Path) -> list[Path]:
    """A large model comes in numbered parts, and the server is given the first."""
    stem = _PART.sub("", first.name)
    return sorted(path for path in first.parent.glob("*.gguf") if _PART.sub("", path.name) == stem) or [first]


def mtp_head_of(target: Weights) -> Weights | None:
    """The file beside a local target that has its name, after mtp-."""
    if isinstance(target.source, str) or not (_is_file(target) or _local_ggufs(target)):
        return None
    path = location(target)
    head = path.with_name(f"mtp-{_PART.sub('.gguf', path.name)}")
    return Weights(head) if head.is_file() else None


def provide(weights: Weights, quantizer: Callable[[], Path], progress: Progress) -> None:
    if location(weights).exists():
        return
    source = weights.source
    published = [] if isinstance(source, Path) else _ggufs(hub.files_of(source, weights.revision))
    if published:
        picked = _pick(published, weights)
        make_once(_folder(weights, weights.quant), lambda to: _download(weights, picked, to, progress), progress)
        return
    quant = weights.quant or _UNQUANTIZED
    converted = make_once(_folder(weights, _UNQUANTIZED), lambda to: _convert(weights, to, progress), progress)

    def derive(folder: Path) -> None:
        folder.mkdir()
        original, target = converted / _file_name(weights, _UNQUANTIZED), folder / _file_name(weights, weights.quant)
        if quant == _UNQUANTIZED:
            target.hardlink_to(original)
            return
        progress(f"quantizing {source} to {quant}")
        done = subprocess.run([quantizer(), original, target, quant.upper()], capture_output=True)
        if done.returncode:
            said = "\n".join(done.stderr.decode(errors="replace").splitlines()[-5:])
            raise SetupError(f"llama-quantize could not make {quant} of {source}; is that a GGUF quant?\n{said}")

    make_once(_folder(weights, weights.quant), derive, progress)


def _is_file(weights: Weights) -> bool:
    return isinstance(weights.source, Path) and (weights.source.is_file() or weights.source.suffix.lower() == ".gguf")


def _ggufs(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.lower().endswith(".gguf") and "mmproj" not in name.lower())


def _local_ggufs(weights: Weights) -> list[str]:
    source = weights.source
    return _ggufs(path.name for path in source.iterdir()) if isinstance(source, Path) and source.is_dir() else []


def _pick(names: list[str], weights: Weights) -> list[str]:
    """The parts of the one model whose name ends in the quant."""
    ending = re.compile(rf"(^|[-_./]){re.escape(weights.quant)}$", re.IGNORECASE) if weights.quant else re.compile("")
    stems = {name: _PART.sub(".gguf", name)[: -len(".gguf")] for name in names}
    picked = [name for name in _candidates(names, weights._method) if ending.search(stems[name])]
    if len({stems[name] for name in picked}) != 1:
        role = f"a drafter for {weights._method}" if weights._method else "a target"
        raise SetupError(f"quant must pick one GGUF of {weights.source} that is {role}; it has {', '.join(names)}")
    return picked


def _candidates(names: list[str], method: str | None) -> list[str]:
    """A sidecar of the method if there is one, or else a whole model. llama.cpp tells them apart by name too."""

    def without(pattern: str) -> list[str]:
        return [name for name in names if not re.search(pattern, PurePath(name).name)]

    if method in _SIDECARS and (own := [name for name in names if f"{method}-" in PurePath(name).name]):
        return own
    sidecar = f"({'|'.join(_SIDECARS)})-"
    # A model may have one of these words inside its own name, and then all its files do.
    whole = without(rf"{sidecar}|^imatrix|imatrix\.gguf$") or without(rf"^({sidecar}|imatrix)")
    return whole or (names if method else [])


def _folder(weights: Weights, quant: str | None) -> Path:
    source = weights.source
    version = weights.revision or "main"
    if isinstance(source, Path):
        files = sorted(path for pattern in _CHECKPOINT_FILES for path in source.glob(pattern))
        version = repr([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    digest = hashlib.sha256(f"{source}@{version}".encode()).hexdigest()[:12]
    role = f"{weights._method}-" if weights._method in _SIDECARS else ""
    return cache("gguf", f"{PurePath(source).name}-{digest}", f"{role}{quant or 'default'}")


def _file_name(weights: Weights, quant: str | None) -> str:
    return f"{PurePath(weights.source).name}{f'-{quant}' if quant else ''}.gguf"


def _download(weights: Weights, names: list[str], folder: Path, progress: Progress) -> None:
    hub.download(str(weights.source), weights.revision, names, progress, to=folder)
    for name in names:
        # Parts keep their names, by which the server finds them.
        (folder / name).rename(folder / (PurePath(name).name if len(names) > 1 else _file_name(weights, weights.quant)))


def _convert(weights: Weights, folder: Path, progress: Progress) -> None:
    from specconform.engines.llamacpp import convert

    checkpoint = weights.source
    if isinstance(checkpoint, str):
        # Refuse a model that cannot be converted before its weights are fetched.
        convert.check(hub.download(checkpoint, weights.revision, _CHECKPOINT_FILES[:-1], lambda _: None))
        checkpoint = hub.download(checkpoint, weights.revision, _CHECKPOINT_FILES, progress)
    progress(f"converting {weights.source} to GGUF")
    folder.mkdir()
    convert.write_gguf(checkpoint, folder / _file_name(weights, _UNQUANTIZED))
