"""Samples a file of prompts in one pass."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from specconform._base.errors import InputError
from specconform._base.folders import Progress, bundled
from specconform._prompts.fields import BadRow, Unusable
from specconform._prompts.formats import describe, read_prompt
from specconform._prompts.memo import remembered
from specconform._prompts.pool import Pool, Prompt, digest_of, length_of, sample
from specconform._prompts.rows import MAX_DEPTH, read_rows


def load_file(path: Path, *, seed: int, size: int, max_chars: int, progress: Progress) -> Pool:
    """At most `size` distinct prompts of up to `max_chars` characters, in an order that the seed decides."""
    read = partial(scan, path, seed=seed, size=size, max_chars=max_chars, progress=progress)
    pool = remembered(path, (seed, size, max_chars), read)
    if path.resolve().parent == bundled("datasets").resolve() and path.name.startswith("bundled-"):
        return replace(pool, label=f"{path.stem} (model-written)", model_written=True)
    return pool


def scan(
    path: Path, *, seed: int, size: int, max_chars: int, progress: Progress, where: Callable[[Any], bool] | None = None
) -> Pool:
    formats: set[str] = set()
    dropped: Counter[str] = Counter()

    def usable_prompts() -> Iterator[Prompt]:
        for place, row in read_rows(path, progress):
            try:
                if where and not where(row):
                    continue
                name, prompt = read_prompt(row)
                formats.add(name)
                if length_of(prompt) > max_chars:
                    raise Unusable(f"longer than the limit of {max_chars:,} characters")
            except Unusable as reason:
                dropped[str(reason)] += 1
            except BadRow as error:
                raise InputError(f"{path}, {place}: {error}") from error
            except RecursionError as error:  # JSON inside a string escapes the reader's own check
                raise InputError(f"{path}, {place}: is nested deeper than the limit of {MAX_DEPTH} levels") from error
            else:
                yield prompt

    prompts, usable = sample(usable_prompts(), seed=seed, size=size)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.most_common())
    if not usable:
        raise InputError(f"{path}: has no usable prompt: " + (f"of its rows, {reasons}" if dropped else "it is empty"))
    if dropped:
        progress(f"{path.name}: {usable:,} usable prompts; rows left out: {reasons}")
    return Pool(prompts, f"{path.name} ({describe(formats)})", False, usable, digest_of(prompts))
