"""Prompt sets that have a name: ours, which are bundled, and public ones at a pinned revision."""

import hashlib
import os
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from specconform._base.errors import InputError, SetupError, nearest
from specconform._base.folders import Progress, bundled, cache, make_once
from specconform._prompts.download import DownloadError, download
from specconform._prompts.files import AS_IT_COMES, load_file, scan
from specconform._prompts.formats import Reading
from specconform._prompts.memo import remembered
from specconform._prompts.pool import Pool

_HUB = "https://huggingface.co"


@dataclass(frozen=True)
class PublicSet:
    """An entry of datasets/public.toml."""

    title: str
    url: str
    revision: str
    sha256: str
    licence: str
    credit: str
    offline: str  # the bundled set that comes closest
    where: dict[str, Any] = field(default_factory=dict)

    @property
    def address(self) -> str:
        return self.url.format(revision=self.revision)

    def holds(self, row: dict[str, Any]) -> bool:
        return all(row.get(key) == value for key, value in self.where.items())


def public_sets() -> dict[str, PublicSet]:
    entries = tomllib.loads(bundled("datasets", "public.toml").read_text(encoding="utf-8"))
    return {name: PublicSet(**entry) for name, entry in entries.items()}


def named_sets() -> dict[str, bool]:
    """Every name, and whether that set is bundled."""
    ours = sorted(path.stem for path in bundled("datasets").glob("bundled-*.jsonl"))
    return dict.fromkeys(public_sets(), False) | dict.fromkeys(ours, True)


def load_named(
    name: str, *, seed: int, size: int, max_chars: int, progress: Progress, reading: Reading = AS_IT_COMES
) -> Pool:
    """As `load_file`, for a name. A public set is downloaded once, and no other set ever stands in for it."""
    known = named_sets()
    if name not in known:
        raise InputError(f"there is no prompt set called {name!r}; {nearest(name, known)}")
    if known[name]:
        path = bundled("datasets", f"{name}.jsonl")
        return load_file(path, seed=seed, size=size, max_chars=max_chars, progress=progress, reading=reading)
    entry = public_sets()[name]
    path = _fetch(name, entry, progress)

    def read() -> Pool:
        if _sha256(path) != entry.sha256:
            raise SetupError(f"{path}: has changed since it was downloaded; delete it, and the next run fetches it")
        return scan(
            path, seed=seed, size=size, max_chars=max_chars, progress=progress, reading=reading, where=entry.holds
        )

    pool = remembered(path, (seed, size, max_chars, reading, entry.sha256, entry.where), read)
    if pool.left_out:
        progress(f"{entry.title}: {pool.left_out}")
    return replace(pool, label=f"{entry.title} at {entry.revision[:7]}")


def _fetch(name: str, entry: PublicSet, progress: Progress) -> Path:
    def make(target: Path) -> None:
        url = entry.address
        if url.startswith(f"{_HUB}/"):
            if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "TRUE", "YES"):
                raise DownloadError("HF_HUB_OFFLINE is set")
            url = (os.environ.get("HF_ENDPOINT") or _HUB).rstrip("/") + url.removeprefix(_HUB)
        progress(f"downloading {entry.title} (licence: {entry.licence})")
        download(url, target, entry.title, progress)
        if (found := _sha256(target)) != entry.sha256:
            raise DownloadError(f"its SHA-256 is {found}, not the pinned {entry.sha256}")

    try:
        return make_once(cache("datasets", name, entry.revision, entry.address.rpartition("/")[2]), make, progress)
    except (DownloadError, OSError) as error:
        raise SetupError(
            f"the prompt set {name!r} could not be downloaded: {error}\n"
            f'To go on, fetch {entry.address} yourself and give the workload path = "<that file>", '
            f'or use model-written prompts with dataset = "{entry.offline}" under another workload name.'
        ) from error


def _sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from error
