"""Samples a file of prompts in one pass."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from specconform._base.errors import InputError
from specconform._base.folders import Progress, bundled
from specconform._prompts import rows, tables
from specconform._prompts.fields import BadRow, Unusable
from specconform._prompts.formats import Reading, describe, read_prompt
from specconform._prompts.memo import remembered
from specconform._prompts.pool import Pool, Prompt, digest_of, length_of, sample
from specconform._prompts.rows import MAX_DEPTH, Rows
from specconform._prompts.source import is_parquet

AS_IT_COMES = Reading()


def load_file(
    path: Path, *, seed: int, size: int, max_chars: int, progress: Progress, reading: Reading = AS_IT_COMES
) -> Pool:
    """At most `size` distinct prompts of up to `max_chars` characters, in an order that the seed decides."""
    read = partial(scan, path, seed=seed, size=size, max_chars=max_chars, progress=progress, reading=reading)
    pool = remembered(path, (seed, size, max_chars, reading), read)
    if pool.left_out:
        progress(f"{path.name}: {pool.left_out}")
    if path.resolve().parent == bundled("datasets").resolve() and path.name.startswith("bundled-"):
        return replace(pool, label=f"{path.stem} (model-written)", model_written=True)
    return pool


def read_rows(path: Path, progress: Progress, column: str | None) -> tuple[Rows, str | None]:
    """With the column to read, which a table may leave no doubt about."""
    if is_parquet(path):
        return tables.with_column(path, tables.parquet(path), column)
    start, chunks = rows.peek(path, progress)
    if rows.is_json(start):
        return rows.json_rows(path, start, chunks), column
    if layout := tables.layout_of(path, start, column):
        return tables.with_column(path, tables.delimited(path, rows.whole_lines(path, chunks), layout), column)
    return rows.plain_lines(path, chunks), column


def scan(
    path: Path,
    *,
    seed: int,
    size: int,
    max_chars: int,
    progress: Progress,
    reading: Reading,
    where: Callable[[Any], bool] | None = None,
) -> Pool:
    formats: set[str] = set()
    counts: Counter[str | None] = Counter()  # the rows by why they were left out
    found, column = read_rows(path, progress, reading.column)
    reading = reading._replace(column=column)

    def usable_prompts() -> Iterator[Prompt]:
        for place, row in found:
            try:
                if where and not where(row):
                    continue
                name, prompt = read_prompt(row, reading)
                formats.add(name)
                if length_of(prompt) > max_chars:
                    raise Unusable(f"longer than the limit of {max_chars:,} characters, which max_prompt_tokens raises")
            except Unusable as reason:
                counts[str(reason)] += 1
            except BadRow as error:
                raise InputError(f"{path}, {place}: {error}") from error
            except RecursionError as error:  # JSON inside a string escapes the reader's own check
                raise InputError(f"{path}, {place}: is nested deeper than the limit of {MAX_DEPTH} levels") from error
            else:
                counts[None] += 1
                yield prompt

    prompts, usable = sample(usable_prompts(), seed=seed, size=size)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common() if reason)
    if not usable:
        raise InputError(f"{path}: has no usable prompt: " + (f"of its rows, {reasons}" if reasons else "it is empty"))
    left_out = reasons and f"{counts.total() - counts[None]:,} of {counts.total():,} rows left out ({reasons})"
    label = f"{path.name} ({f'column {column[:40]}' if column else describe(formats)})"
    return Pool(prompts, label, False, usable, digest_of(prompts), left_out)
