import itertools
import json

import pytest

from specconform._prompts import Reading, load_file


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPECCONFORM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    """Loads a path, or else a new file that holds these bytes, this text, or these rows as JSON Lines."""
    folder, numbers = tmp_path_factory.mktemp("prompts"), itertools.count()

    def load(content, *, seed=0, size=1000, max_chars=100_000, progress=lambda _: None, name="set.dat", **reading):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        if isinstance(content, str):
            content = content.encode()
        if isinstance(content, bytes):
            path = folder / str(next(numbers)) / name
            path.parent.mkdir()
            path.write_bytes(content)
            content = path
        return load_file(
            content, seed=seed, size=size, max_chars=max_chars, progress=progress, reading=Reading(**reading)
        )

    return load
