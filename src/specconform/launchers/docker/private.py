"""Recognizes the files and folders of the host that an untrusted image must not get by accident."""

import contextlib
import os
import re
import stat
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.secrets import ambient_secrets
from specconform._base.text import read_text

_SECRET_FOLDERS = frozenset((".ssh", ".gnupg", ".aws", ".azure", "gcloud", ".kube", ".docker", "secrets"))
_SECRET_FILE = re.compile(r"\.env(rc|\..*)?|\.(netrc|pgpass|pypirc|npmrc|git-credentials)|g?shadow|.*\.(env|key|p12)")
_SECRET_TEXT = re.compile(r"PRIVATE KEY-----|\bhf_[A-Za-z0-9]{30,}")
_SHORTEST_SECRET = 12  # a variable such as CACHE_KEY may hold a word that any template has
_LARGEST_READ = 2**18  # larger files are weights and vocabularies


def is_shared(folder: Path) -> bool:
    """Whether it is a home, or a folder such as /tmp: those hold more than a model, whatever lies in them."""
    real = folder.resolve()
    a_home = Path.home().resolve().is_relative_to(real) or real.parent == Path("/home") or real == Path("/root")
    return a_home or bool(real.stat().st_mode & stat.S_ISVTX)


def secret_in(path: Path) -> Path | None:
    """The first thing in a file or folder, links followed, that looks like a credential."""
    ambient = [secret for secret in ambient_secrets() if len(secret) >= _SHORTEST_SECRET]
    waiting, seen = [path], set()
    while waiting:
        real = Path(os.path.realpath(each := waiting.pop()))
        if real in seen or each.name == ".git":  # which the container does not see
            continue
        seen.add(real)
        if _SECRET_FOLDERS.intersection(real.parts) or any(map(_SECRET_FILE.fullmatch, (each.name, real.name))):
            return each
        with contextlib.suppress(OSError):
            if real.is_dir():
                if is_shared(real):
                    return each
                waiting += each.iterdir()
            elif _SECRET_TEXT.search(text := text_of(real)) or any(secret in text for secret in ambient):
                return each
    return None


def text_of(file: Path) -> str:
    """Empty for what is large or is not text."""
    with contextlib.suppress(OSError, InputError):
        if file.is_file():
            return read_text(file, _LARGEST_READ)
    return ""
