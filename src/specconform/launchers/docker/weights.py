"""Works out what to mount so that a container can read its weights, and as little else as can be."""

import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from specconform._base.errors import SetupError
from specconform._downloads import hub

HUB_CACHE = Path("/specconform/hub")
_TOKEN_NAMES = ("token", "stored_tokens")


class WeightMounts:
    """Keyed by paths in the container."""

    def __init__(self, files: Sequence[Path], hub_models: Sequence[str], named: Mapping[Path, Path]) -> None:
        """`named` has further files of the host, by their paths in the container."""
        self.hidden: set[Path] = set()  # folders to cover with an empty one
        self.private_to: set[int] = set()  # the owners of what is not for everybody to read
        self._sources: dict[Path, Path] = {}
        self._tokens = [token.stat() for token in _token_files() if os.access(token, os.F_OK)]
        try:
            for path in files:
                if not path.exists():
                    raise SetupError(f"{path} does not exist, so it cannot be given to the container")
                self._add(path, Path(os.path.normpath(path.absolute())))
            for target, path in named.items():
                self._add(path, target)
            for model in hub_models:
                folder = hub.folder_of(model)
                if not folder.is_dir():
                    raise SetupError(f"{model} is not in the hub cache, {folder.parent}, and the container is offline")
                self._add(folder, HUB_CACHE / folder.name)
        except OSError as error:
            raise SetupError(f"{error.filename} cannot be given to the container: {error.strerror}") from error

    def sources(self) -> dict[Path, Path]:
        mounted = self._sources
        return {target: source for target, source in mounted.items() if mounted.keys().isdisjoint(target.parents)}

    def _add(self, path: Path, target: Path) -> None:
        if not self._sources.keys().isdisjoint((target, *target.parents)):
            return
        source = self._sources[target] = path.resolve()
        _refuse_token_folder(source)
        self._visit(source, target)

    def _visit(self, path: Path, target: Path) -> None:
        if path.is_symlink():
            # The hub's cache is made of links, some of them into a store that all models share. Only what a link
            # points to is mounted, where the link will look for it.
            if path.exists():
                self._add(path, Path(os.path.normpath(target.parent / path.readlink())))
            return
        status = path.stat()
        is_folder = stat.S_ISDIR(status.st_mode)
        # A clone's settings can hold the token that it was made with. And offline, the hub's client refuses a model
        # if its listing in `trees` shows files that were not fetched, such as the weights in other formats.
        if is_folder and (path.name == ".git" or target.match(f"{HUB_CACHE}/*/trees")):
            self.hidden.add(target)
            return
        in_hub_home = path.name in _TOKEN_NAMES and path.with_name("hub").is_dir()
        if in_hub_home or any(os.path.samestat(status, token) for token in self._tokens):
            raise _exposed(path)
        needed = stat.S_IROTH | (stat.S_IXOTH if is_folder else 0)
        if status.st_mode & needed != needed:
            self.private_to.add(status.st_uid)
        if is_folder and os.access(path, os.R_OK | os.X_OK):
            for entry in path.iterdir():
                self._visit(entry, target / entry.name)


def _refuse_token_folder(folder: Path) -> None:
    """Also where there is no token yet: a later login would show in the container."""
    for token in _token_files():
        if token.is_relative_to(folder):
            raise _exposed(token)


def _token_files() -> list[Path]:
    from huggingface_hub import constants

    homes = (Path(constants.HF_TOKEN_PATH).parent, Path(constants.HF_HOME), Path.home() / ".cache" / "huggingface")
    paths = [Path(constants.HF_TOKEN_PATH), *(home / name for home in homes for name in _TOKEN_NAMES)]
    return list(dict.fromkeys(path.resolve() for path in paths))


def _exposed(token: Path) -> SetupError:
    return SetupError(
        f"the container would see {token}, the model hub's token file. "
        "Give the model's own folder as its path, or its id on the hub."
    )
