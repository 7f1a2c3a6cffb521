"""What a build of llama-server understands. It has changed its speculative flags twice."""

import functools
import os
import re
import subprocess
from dataclasses import dataclass

from specconform._base import clock

CONFIG_FILE_LINE = re.compile(r"using config file: (.*\S)")


@dataclass(frozen=True)
class Dialect:
    """The defaults describe the newest source."""

    renamed: bool = True  # --spec-draft-n-max and its kin, in place of --draft-max
    types: tuple[str, ...] | None = None  # the values of --spec-type; None if unknown
    splits_tensors: bool = True
    lists_keys: bool = True  # whether a comma separates API keys

    @classmethod
    def of_build(cls, build: int) -> "Dialect":
        if build > 8646:
            return cls(splits_tensors=build >= 9222)
        return cls(False, ("ngram-simple",) if build >= 7880 else (), splits_tensors=False, lists_keys=build >= 7880)

    @classmethod
    def of_help(cls, text: str) -> "Dialect":
        types = re.search(r"--spec-type +\[?([\w|,-]+)", text)
        return cls(
            renamed="--spec-draft-n-max" in text,
            types=tuple(re.split("[|,]", types[1])) if types else (),
            splits_tensors=bool(re.search(r"--split-mode +\S*tensor", text)),
            lists_keys=not re.search(r"--api-key KEY +API key to use for authentication \(", text),
        )


@functools.cache
def help_of(command: tuple[str, ...], config_home: str | None = None) -> str:
    """It also names the config files that the program reads."""
    suspended, env = clock.suspended(), os.environ | ({"XDG_CONFIG_HOME": config_home} if config_home else {})
    try:
        done = subprocess.run([*command, "--help"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60, env=env)
    except OSError:
        return ""
    except subprocess.TimeoutExpired:
        return "" if clock.suspended() == suspended else help_of(command, config_home)
    return (done.stdout + done.stderr).decode(errors="replace")
