"""Reads the rows of a CSV, TSV or Parquet file, and finds the column that holds the prompts."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from specconform._base.errors import InputError, nearest
from specconform._prompts import rows as text_rows
from specconform._prompts import source
from specconform._prompts.formats import LIST_KEYS, PROMPT_KEYS, TEXT_KEYS, WRAPPER_KEYS, holds_object
from specconform._prompts.rows import Rows

_DELIMITERS = "\t,;|"
_ONE_COLUMN = "\x1f"  # in no text, so that commas stay and quotes still count
_MOST_TITLE_ROWS = 10
_SAMPLED_ROWS = 50
_PARQUET_BATCH = 64
_NAME = re.compile(r"(?=.*[^\W\d])(?!.*[.!?。！？]$)\S{1,64}( \S+){0,3}")  # noqa: RUF001


class Layout(NamedTuple):
    delimiter: str
    header: int | None  # the records before it; None for one column of prompts with no name


def layout_of(path: Path, start: str, column: str | None) -> Layout | None:
    """From the start of a file that is not JSON. None for plain text, with one prompt a line."""
    by_name = bool({".csv", ".tsv", ".tab"} & {suffix.lower() for suffix in path.suffixes[-2:]})
    sampled = {mark: _sample(start, mark) for mark in _DELIMITERS}
    headers = [found for mark, records in sampled.items() for found in _headers(mark, records, by_name, column)]
    if headers:
        return min(headers, key=lambda found: found[0])[1]
    if not by_name or not sampled[","]:
        return None
    for records in sampled.values():
        if len(widths := set(map(len, records))) == 1 and widths != {1} and not _is_prose(records):
            raise InputError(f'{path}: has several columns, and no header was found; add one, or set column = "..."')
    if re.fullmatch(r"[\w-]+", first_line := start.lstrip().splitlines()[0].strip(' "')) and first_line.isascii():
        return Layout(_ONE_COLUMN, 0)
    quoted = any(line.startswith('"') for line in start.splitlines())
    return Layout(_ONE_COLUMN, None) if quoted else None


def _headers(
    delimiter: str, records: list[list[str]], by_name: bool, column: str | None
) -> Iterator[tuple[tuple[bool, int, int], Layout]]:
    """Each record that could be the header, with its rank. Unless a file is said to be a table, it must clearly be."""
    known, said = {column.strip().lower()} if column else {*PROMPT_KEYS}, by_name or bool(column)
    filled = [[cell.strip().lower() for cell in record if cell.strip()] for record in records]
    for place, names in enumerate(filled[: _MOST_TITLE_ROWS if said else 1]):
        header, *rest = records[place:]
        is_known = not known.isdisjoint(names)
        if not (is_known and column) and not all(map(_NAME.fullmatch if said else str.isidentifier, names)):
            continue
        even = len(rest) >= (1 if said else 2) and all(len(record) == len(header) for record in rest[:3])
        under_titles = all(len(title) < len(names) for title in filled[:place])
        if is_known or (len(names) > 1 and even and under_titles and not _is_prose(records[place:])):
            yield (not is_known, place, -len(header)), Layout(delimiter if len(header) > 1 else _ONE_COLUMN, place)


def _sample(start: str, delimiter: str) -> list[list[str]]:
    """The last record is left out, unless it ends the file: it may be cut short."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * text_rows.MAX_ROW_BYTES))
    records = (
        each for each in csv.reader(io.StringIO(start, newline=""), delimiter=delimiter) if "".join(each).strip()
    )
    found = list(itertools.islice(records, _SAMPLED_ROWS))
    return found[:-1] if len(found) > 2 and len(start) >= source.CHUNK_BYTES // 4 else found


def _is_prose(records: Sequence[Sequence[str]]) -> bool:
    """In a sentence, a blank follows each comma."""
    return all(cell[:1] == " " for record in records for cell in record[1:])


def delimited(path: Path, lines: Iterable[str], layout: Layout) -> Rows:
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    titles, names, ended = layout.header or 0, None if layout.header is not None else ["prompt"], 0
    try:
        for record in reader:
            place, ended = f"line {ended + 1}", reader.line_num
            if not "".join(record).strip():
                continue
            if titles:
                titles -= 1
            elif names is None:
                names = [cell.strip() for cell in record]
                lowered = [name.lower() for name in names if name]
                if twice := next((name for name in lowered if lowered.count(name) > 1), None):
                    raise InputError(f"{path}, {place}: two columns are called {twice[:40]!r}; rename one")
            elif "".join(record[len(names) :]).strip():
                cause = f"has {len(record)} cells, and the header {len(names)}"
                raise InputError(f"{path}, {place}: {cause}; put a cell that holds {layout.delimiter!r} in quotes")
            elif [cell.strip() for cell in record] != names or layout.header is None:  # joined files repeat it
                cells = (re.sub(r"\r\n?", "\n", cell).strip() or None for cell in record)
                yield place, {name: cell for name, cell in itertools.zip_longest(names, cells) if name}
    except csv.Error as error:
        cause = f"is not valid CSV ({error}); a cell that holds a quote goes in quotes, with that quote doubled"
        raise InputError(f"{path}, line {ended + 1}: {cause}") from error


def parquet(path: Path) -> Rows:
    import pyarrow
    import pyarrow.parquet

    number = 0
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > source.MAX_TEXT_BYTES:
                raise InputError(f"{path}: holds more than the limit of {source.MAX_TEXT_BYTES:,} bytes")
            columns = [field.name for field in file.schema_arrow if not pyarrow.types.is_temporal(field.type)]
            for batch in file.iter_batches(_PARQUET_BATCH, columns=columns, use_threads=False):
                for row in batch.to_pylist(maps_as_pydicts="strict"):
                    number += 1
                    yield f"row {number}", {name: _as_json(value) for name, value in row.items()}
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: cannot be read as Parquet ({cause}); copy or download the file again") from error


def _as_json(value: Any) -> Any:
    """A struct has the fields of all the rows, with null for those that this one lacks."""
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, str | int | float) else str(value)


def with_column(path: Path, rows: Rows, column: str | None) -> tuple[Rows, str | None]:
    """The same rows, and the column to read, unless their names already say what the rows are."""
    first = list(itertools.islice(rows, _SAMPLED_ROWS))
    cells: dict[str, list[Any]] = {}
    for _, row in first:
        for name, value in row.items():
            cells.setdefault(name.strip().lower(), []).extend([] if value is None else [value])
    rows = itertools.chain(first, rows)
    if column and first and column.strip().lower() not in cells:
        raise InputError(f"{path}: has no column {column!r}; {nearest(column.lower(), [name[:40] for name in cells])}")
    if column or not first or cells.keys() & LIST_KEYS:
        return rows, column
    named = [name for name in cells if name in TEXT_KEYS and not ("instruction" in cells and name in ("input", "text"))]
    if len(named) == 1 or (
        not named and any(holds_object(each) for key in WRAPPER_KEYS for each in cells.get(key, ()))
    ):
        return rows, None
    candidates = named or [name for name, values in cells.items() if 2 * sum(map(_is_text, values)) > len(values)]
    if len(candidates) != 1:
        could = " or ".join(repr(name[:40]) for name in (candidates or list(cells))[:8])
        raise InputError(
            f'{path}: the prompts could be in {could}; name their column with the workload\'s column = "..."'
        )
    return rows, candidates[0]


def _is_text(value: Any) -> bool:
    """As opposed to an id, a date or a label."""
    if isinstance(value, list | dict):
        return bool(value)
    return isinstance(value, str) and bool(re.search(r"[^\W\d]{2}\W*\s+\W*\w|[^\x00-\u2e7f]{4}", value))
