import shlex
import tomllib
from dataclasses import dataclass

import pytest

from specconform._cli import main


@dataclass
class Result:
    status: int
    said: str
    text: str

    @property
    def tables(self):
        return tomllib.loads(self.text)

    def only(self, section):
        (table,) = self.tables[section].values()
        return table

    engine = property(lambda self: self.only("engines"))
    model = property(lambda self: self.only("models"))
    draft = property(lambda self: self.only("drafts"))


@pytest.fixture
def init(tmp_path, monkeypatch, capsys, uncounted):
    """Runs init in an empty folder, after writing the files. Unless told otherwise, it and plan must succeed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_TOKEN", "token-of-this-shell")
    for name in ("MODEL", "TP", "K", "PORT", "TAG", "MODE", "EXTRA_ARGS", "API_KEY", "VLLM_API_KEY"):
        monkeypatch.delenv(name, raising=False)

    def run(*words, files=None, status=0, plans=True):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        matrix = tmp_path / "specconform.toml"
        matrix.unlink(missing_ok=True)
        ended = main(["init", *words])
        result = Result(ended, "".join(capsys.readouterr()), matrix.read_text() if matrix.exists() else "")
        assert status in (ended, None), result.said
        if ended == 0 and plans:
            assert main(["plan"]) == 0, capsys.readouterr().err
            lines = [line for line in capsys.readouterr().out.splitlines() if "--port $PORT" in line]
            result.speculative, result.baseline = (shlex.split(line) for line in lines)
        return result

    return run
