"""Downloads weights from the Hugging Face hub, on the host."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from specconform._base.errors import SetupError
from specconform._base.folders import Progress

_OTHER_COPIES = ("original", "onnx", "openvino", "coreml", "metal", "runs")
_OTHER_FORMATS = (".bin", ".pth", ".h5", ".msgpack", ".gguf", ".onnx", ".ot")
_ANSWER_SECONDS = 30


@contextlib.contextmanager
def _explained(repo: str) -> Iterator[None]:
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    disable_progress_bars()
    try:
        yield
    except Exception as error:  # the hub's errors, its HTTP library's and the disk's
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise SetupError(
            f"could not fetch {repo} from the model hub: {cause.rstrip('.')}. "
            "Check the network, the name, the revision and HF_TOKEN, or give a local path."
        ) from error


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


def download_checkpoint(repo: str, revision: str | None, progress: Progress) -> None:
    """A model as an engine loads it, less the copies of its weights in other formats."""
    from huggingface_hub import try_to_load_from_cache

    try:
        files = [name for name in files_of(repo, revision) if name.split("/")[0] not in _OTHER_COPIES]
    except SetupError:
        if not isinstance(try_to_load_from_cache(repo, "config.json", revision=revision), str):
            raise
        progress(f"the model hub did not list {repo}, so its cached copy is used")
        return
    if any(name.endswith(".safetensors") for name in files):
        files = [name for name in files if not name.endswith(_OTHER_FORMATS)]
    download(repo, revision, files, progress)


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def pinned_environment() -> dict[str, str]:
    """Keeps the weights where they are for a server whose other caches have been moved."""
    from huggingface_hub import constants

    return {"HF_HOME": constants.HF_HOME, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
