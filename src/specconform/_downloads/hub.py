"""Downloads weights from the Hugging Face hub, on the host."""

import contextlib
import errno
import json
import os
import pwd
from collections.abc import Iterator, Sequence
from pathlib import Path

from specconform._base.errors import SetupError
from specconform._base.folders import Progress

_OTHER_COPIES = ("original", "onnx", "openvino", "coreml", "metal", "runs")
_OTHER_FORMATS = (".bin", ".pth", ".h5", ".msgpack", ".gguf", ".onnx", ".ot")
_WEIGHTS = (".safetensors", ".pt", *_OTHER_FORMATS)
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json", "tiktoken.model")
_ANSWER_SECONDS = 30


class _Unwritable(SetupError):
    """As a container that ran as root leaves the cache that it was given."""


@contextlib.contextmanager
def _explained(repo: str) -> Iterator[None]:
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    disable_progress_bars()
    try:
        yield
    except Exception as error:  # the hub's errors, its HTTP library's and the disk's
        if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) and error.filename:
            raise _Unwritable(f"could not fetch {repo}: {_why_unwritable(error)}") from error
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise SetupError(
            f"could not fetch {repo} from the model hub: {cause.rstrip('.')}. "
            "Check the network, the name, the revision and HF_TOKEN, or give a local path."
        ) from error


def _why_unwritable(error: OSError) -> str:
    path = Path(error.filename)
    path = next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
    if error.errno == errno.EROFS or (uid := path.stat().st_uid) == os.geteuid():
        return f"{path} is read-only. Set HF_HOME to a folder that you can write to, or give a local path."
    owner = f"user {uid}"
    with contextlib.suppress(KeyError):
        owner = pwd.getpwuid(uid).pw_name
    return (
        f"{path} belongs to {owner}, and this user cannot write to it. "
        f"Run `sudo chown -R {os.geteuid()} {cache_folder() if path.is_relative_to(cache_folder()) else path}`, "
        "or set HF_HOME to another folder."
    )


def files_of(repo: str, revision: str | None) -> list[str]:
    from huggingface_hub import model_info

    with _explained(repo):
        # Unlike list_repo_files, it takes a deadline: a firewall that drops packets must not hold the run for ever.
        return [file.rfilename for file in model_info(repo, revision=revision, timeout=_ANSWER_SECONDS).siblings or ()]


def download(repo: str, revision: str | None, files: Sequence[str], progress: Progress, to: Path | None = None) -> Path:
    """Return the folder that holds the files: the hub's own cache, unless `to` is given."""
    from huggingface_hub import snapshot_download

    progress(f"fetching {repo}")
    with _explained(repo):
        return Path(snapshot_download(repo, revision=revision, allow_patterns=list(files), local_dir=to))


def download_checkpoint(repo: str, revision: str | None, progress: Progress, *, weights: bool = True) -> None:
    """A model as an engine loads it, less the copies of its weights in other formats, or less all of them."""
    files: list[str] = []
    try:
        files = [name for name in files_of(repo, revision) if name.split("/")[0] not in _OTHER_COPIES]
        if not weights:
            files = [name for name in files if not name.endswith(_WEIGHTS)]
        elif any(name.endswith(".safetensors") for name in files):
            files = [name for name in files if not name.endswith(_OTHER_FORMATS)]
        download(repo, revision, files, progress)
    except SetupError as error:
        if (files and not isinstance(error, _Unwritable)) or not (snapshot := _snapshot(repo, revision)):
            raise
        if lacking := _lacking(snapshot, files, weights):
            raise SetupError(f"{error} Its cached copy lacks {lacking}.") from error
        cause = "the hub's cache cannot be written to" if files else f"the model hub did not list {repo}"
        progress(f"{cause}, so the cached copy of {repo} is used, at commit {snapshot.name[:8]}")


def _snapshot(repo: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with contextlib.suppress(OSError):
        for name in ("config.json", "adapter_config.json", "tokenizer_config.json", "params.json"):
            if isinstance(found := try_to_load_from_cache(repo, name, revision=revision), str):
                return Path(found).parent
    return None


def _lacking(snapshot: Path, published: Sequence[str], weights: bool) -> str | None:
    """What an engine would miss. One that filled the cache itself has left out the rest, such as README.md."""
    present = {file.name for file in snapshot.iterdir() if os.access(file, os.R_OK)}
    if present.isdisjoint(_VOCABULARIES) and not set(published).isdisjoint(_VOCABULARIES):
        return "the tokenizer"
    if not weights:
        return None
    with contextlib.suppress(OSError, ValueError, LookupError):
        shards = json.loads((snapshot / "model.safetensors.index.json").read_bytes())["weight_map"].values()
        # Some repositories carry the index of the model that they were made from.
        if not present.isdisjoint(needed := set(shards)):
            return min((shard for shard in needed if not os.access(snapshot / shard, os.R_OK)), default=None)
    return None if any(name.endswith(_WEIGHTS) for name in present) else "the weights"


def folder_of(repo: str) -> Path:
    return cache_folder() / f"models--{repo.replace('/', '--')}"


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def pinned_environment() -> dict[str, str]:
    """Keeps the weights where they are for a server whose other caches have been moved."""
    from huggingface_hub import constants

    return {"HF_HOME": constants.HF_HOME, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
