"""Takes every secret out of what init writes."""

import itertools
import re
from collections.abc import Iterator

from specconform._base.secrets import SHAPES, ambient_secrets, is_secret_name
from specconform._recipes.launch import PLACEHOLDER, Launch, Reading
from specconform.engines.adopt.flags import Flag

# A user in a URL, any header's value, any sk-. A run lets these pass, but init can afford to leave out too much.
_LIKELY = re.compile(r"(?<=://)[^/\s@]+(?=@)|\bsk-[\w-]{16,}|(?<=Bearer[ =])[^\s\"']+|(?<=Basic[ =])[^\s\"']+")
# "name": "value" in JSON, and name=value in a query or a list.
_PAIR = re.compile(r"""(?<![\w-])([\w-]+)(?:["']\s*:\s*["']|=)([^"'&,\s]+)""")
_SHORTEST = 6
_LONGEST_WORD = 10


def _inside(text: str) -> Iterator[str]:
    yield from (*SHAPES.findall(text), *_LIKELY.findall(text))
    yield from (value for name, value in _PAIR.findall(text) if is_secret_name(name))


def collect(launches: list[Launch], reading: Reading) -> None:
    """Adds those of every command, since the server may be given the same value under another name."""
    reading.secrets += ambient_secrets()
    for launch in launches:
        reading.secrets += (value for name, value in launch.env.items() if is_secret_name(name))
        pairs = itertools.pairwise(launch.words)
        reading.secrets += (
            word for flag, word in pairs if re.fullmatch(r"-[\w.-]+", flag) and is_secret_name(flag) and word[:1] != "-"
        )
        reading.secrets += (found for text in (*launch.words, *launch.env.values()) for found in _inside(text))


def known(reading: Reading) -> list[str]:
    return [secret for secret in reading.secrets if len(secret) >= _SHORTEST and not PLACEHOLDER.fullmatch(secret)]


def holds_secret(text: str, reading: Reading) -> bool:
    """A `${NAME}` in place of one does not count."""
    typed = any(not PLACEHOLDER.search(found) for found in _inside(text))
    return typed or any(_contains(text, secret) for secret in known(reading))


def _contains(text: str, secret: str) -> bool:
    """A key that is a plain word, such as "secret", may also be a part of a model's name."""
    if secret.isalpha() and len(secret) <= _LONGEST_WORD:
        return bool(re.search(rf"(?<![\w-]){secret}(?![\w-])", text))
    return secret in text


def refers_to_secret(text: str) -> bool:
    return any(map(is_secret_name, PLACEHOLDER.findall(text)))


def is_secret_flag(flag: Flag, reading: Reading) -> bool:
    if flag.values and is_secret_name(flag.name.rpartition(".")[2]):
        return True
    return any(holds_secret(value, reading) or refers_to_secret(value) for value in flag.values)
