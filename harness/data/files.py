"""The one place that reads users' files."""

import csv
import hashlib
import json
import pickle
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from harness.errors import InputError

DELIMITED = (".csv", ".tsv")
JSON = (".jsonl", ".ndjson", ".json")
TABLES = (*DELIMITED, *JSON, ".parquet")
TITLE_ROWS = 30  # how far down a header may sit
NOT_THE_TEXT = ("id", "ids", "idx", "index", "row", "number", "unnamed:0", "input", "inputs", "source")
END_OF_TEXT = "<|endoftext|>"
LINES_TO_FIRST_END = 10_000  # a file of stories has ended one by then
_BARE_VALUE = "value"  # the column of a JSON row that is no object
_QUOTED_CELL = re.compile(r'(?<![^\t])"(?:[^"]|"")*+"')

Names = Sequence[str]  # what one column may be called, the preferred name first


class Record(NamedTuple):
    where: str  # the file and line, for messages
    values: tuple[str | None, ...]  # `None` only for an optional column that is absent


class TextColumn(NamedTuple):
    """A column of texts, with all that stands beside it."""

    column: str
    texts: list[str]
    others: dict[str, list[Any]]


class _Row(NamedTuple):
    where: str
    header: Names
    cells: Sequence[Any]
    indices: list[int | None]  # of the wanted columns


class NoHeader(InputError):
    """A delimited file has no row that names the wanted columns."""


def content_hash(path: str | Path) -> str:
    with _reading(path), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: str | Path) -> str:
    with _reading(path):
        return Path(path).read_text(encoding="utf-8-sig")


def stream_lines(path: str | Path) -> Iterator[str]:
    """Every line, blank ones too. Only LF, CRLF and CR end a line."""
    with _reading(path), Path(path).open(encoding="utf-8-sig") as file:
        for line in file:
            yield line.removesuffix("\n")


def read_lines(path: str | Path) -> list[str]:
    return list(stream_lines(path))


def holds_stories(path: str | Path) -> bool:
    return any(END_OF_TEXT in line for line in islice(stream_lines(path), LINES_TO_FIRST_END))


def stream_stories(path: str | Path) -> Iterator[str]:
    """What stands before each end-of-text mark and after the last, blank or not."""
    story: list[str] = []
    for line in stream_lines(path):
        *endings, rest = line.split(END_OF_TEXT)
        for ending in endings:
            yield "\n".join([*story, ending]).strip()
            story = []
        story.append(rest.rstrip())
    yield "\n".join(story).strip()


def has_split_accents(text: str) -> bool:
    """Such text looks like its usual form (NFC), but tokenizers and metrics take it for other text."""
    return not unicodedata.is_normalized("NFC", text)


def is_table(path: str | Path) -> bool:
    return Path(path).suffix.lower() in TABLES


def read_table(path: str | Path, names: Names) -> TextColumn:
    """A table's column that has one of `names` or is its only one. The other columns may hold values of any type."""
    column, texts, others = "", [], []
    for row in _rows(path, [names], ()):
        own = row.header[row.indices[0] or 0]
        if own != _BARE_VALUE and plain_name(own) != plain_name(column := column or own):
            raise InputError(f"{row.where}: found '{own}' where earlier rows have '{column}'; give all rows one column")
        texts.append(_record(row).values[0] or "")
        others.append({name: cell for name, cell in zip(row.header, row.cells, strict=False) if name != own})
    found = dict.fromkeys(name for row in others for name in row)
    return TextColumn(column, texts, {name: [row.get(name) for row in others] for name in found})


def read_records(path: str | Path, required: Sequence[Names], optional: Sequence[Names] = ()) -> Iterator[Record]:
    """Stream the `required` and then the `optional` columns of a JSON, JSONL, CSV, TSV or Parquet file."""
    return map(_record, _rows(path, required, optional))


def select(row: Mapping[str, Any], where: str, required: Sequence[Names], optional: Sequence[Names] = ()) -> Record:
    """Pick columns from one row. The keys of a nested object count as columns, and null is empty text."""
    return _record(_object_row(row, where, required, optional))


def plain_name(name: str) -> str:
    """The form in which the names of columns are compared."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def check_characters(text: str, where: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        half = ascii(text[error.start])
        raise InputError(f"{where}: {half} is only half of a character; complete it or remove it") from None


def load_plain_pickle(path: str | Path) -> Any:
    """Unpickle lists, dicts, strings, bytes and numbers. Nothing in the file can import or call anything."""
    with _reading(path), Path(path).open("rb") as file:
        try:
            return _PlainUnpickler(file).load()
        except Exception as error:  # a damaged pickle can raise almost any type
            raise InputError(f"{path}: not a whole pickle of plain data ({error}); fetch or save it again") from None


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")


@contextmanager
def _reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        raise InputError(f"{path}: not UTF-8 text (it holds the byte {byte:#04x}); save it as UTF-8 text") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}; give the path of a readable file") from None


def _rows(path: str | Path, required: Sequence[Names], optional: Sequence[Names]) -> Iterator[_Row]:
    suffix = Path(path).suffix.lower()
    if suffix in DELIMITED:
        return _rows_under_header(path, required, optional)
    rows = _json_rows(path) if suffix in JSON else _parquet_rows(path)
    return (_object_row(row, where, required, optional) for where, row in rows)


def _object_row(row: Any, where: str, required: Sequence[Names], optional: Sequence[Names]) -> _Row:
    row = row if isinstance(row, Mapping) else {_BARE_VALUE: row}
    cells = [(key, value) for key, value in row.items() if not isinstance(value, dict)]
    cells += [cell for value in row.values() if isinstance(value, dict) for cell in value.items() if cell[0] not in row]
    header = [key for key, _ in cells]
    indices = _locate(header, required, optional, where) or _only_column(header, required, optional)
    if not indices:
        raise InputError(f"{where}: {_missing_columns(header, required)}")
    for key, value in (cells[index] for index in indices if index is not None):
        if not isinstance(value, str | None):
            raise InputError(f"{where}: '{key}' holds {type(value).__name__}, not text; store it as a string")
        check_characters(value or "", where)
    return _Row(where, header, [value for _, value in cells], indices)


def _record(row: _Row) -> Record:
    return Record(row.where, tuple(None if index is None else row.cells[index] or "" for index in row.indices))


def _is_name(cell: str) -> bool:
    return plain_name(cell).isidentifier()


def _locate(header: Names, required: Sequence[Names], optional: Sequence[Names], where: str) -> list[int | None]:
    """The index of each wanted column, or nothing if a required one is absent."""
    plain = [plain_name(name) for name in header]
    found = [next((name for name in map(plain_name, names) if name in plain), None) for names in (*required, *optional)]
    if None in found[: len(required)]:
        return []
    for name in filter(None, found):
        if plain.count(name) > 1:
            raise InputError(f"{where}: more than one column is called '{name}'; rename all but one")
    return [None if name is None else plain.index(name) for name in found]


def _only_column(header: Names, required: Sequence[Names], optional: Sequence[Names]) -> list[int | None]:
    """A lone column serves under any name, except one that says it is something else."""
    others = {plain_name(name) for names in (*optional, NOT_THE_TEXT) for name in names}
    if len(header) == len(required) == 1 and plain_name(header[0]) not in others:
        return [0, *(None for _ in optional)]
    return []


def _missing_columns(header: Names, required: Sequence[Names]) -> str:
    wanted = " and ".join("one called " + " or ".join(f"'{name}'" for name in names) for names in required)
    return f"found the columns {[name[:30] for name in header[:12]]}, but need {wanted}; name the columns so"


def _json_rows(path: str | Path) -> Iterator[tuple[str, Any]]:
    def parse(text: str, first_line: int) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            where = f"{path}, line {first_line + error.lineno - 1}"
            raise InputError(f"{where}: not JSON ({error.msg}); write one object on each line, or one array") from None
        except (RecursionError, ValueError):
            raise InputError(f"{path}, line {first_line}: nested too deeply, or a number too long; remove it") from None

    if next(filter(str.strip, stream_lines(path)), "").lstrip().startswith("["):
        return ((f"{path}, item {number}", row) for number, row in enumerate(parse(read_text(path), 1), 1))
    lines = enumerate(stream_lines(path), 1)
    return ((f"{path}, line {number}", parse(line, number)) for number, line in lines if line.strip())


def _parquet_rows(path: str | Path) -> Iterator[tuple[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with _reading(path), Path(path).open("rb") as file:
        try:
            rows = (row for batch in pq.ParquetFile(file).iter_batches(1024) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"{path}, row {number}", row
        except pa.ArrowException as error:
            raise InputError(f"{path}: not a whole Parquet file ({error}); fetch or save it again") from None


def _delimited_rows(path: str | Path, delimiter: str, **dialect: Any) -> Iterator[tuple[int, int, list[str]]]:
    """Each row with the numbers of its first and last lines."""
    csv.field_size_limit(2**31 - 1)
    lines = (line + "\n" for line in stream_lines(path))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", **dialect)
    number = 1
    try:
        for row in reader:
            yield number, reader.line_num, row
            number = reader.line_num + 1
    except csv.Error as error:
        advice = 'put each cell that holds a quote in quotes, and double those inside it ("")'
        raise InputError(f"{path}, line {number}: broken quoting ({error}); {advice}") from None


def _find_header(
    path: str | Path, required: Sequence[Names], optional: Sequence[Names]
) -> tuple[str, int, list[str], list[int | None]]:
    """The delimiter, and the header's line number, cells and wanted indices."""
    delimiters = "\t,;" if Path(path).suffix.lower() == ".tsv" else ",;\t"
    heads = {each: list(islice(_delimited_rows(path, each), TITLE_ROWS)) for each in delimiters}
    named = [
        (delimiter, number, row, indices)
        for delimiter, rows in heads.items()
        for number, _, row in rows
        if (indices := _locate(row, required, optional, f"{path}, line {number}"))
    ]
    if named:
        # A title or a text can equal a column's name, so take the first of the rows that hold most names.
        return min(named, key=lambda each: (each[3].count(None), -sum(map(_is_name, each[2])), each[1]))
    rows = {number: row for number, _, row in heads[delimiters[0]]}
    top, below = rows.get(1, []), rows.get(2)
    # A lone column of another name needs a one-word header right above its data, or a row could be lost.
    if below and (indices := _only_column(top, required, optional)) and top[0].isidentifier():
        return delimiters[0], 1, top, indices
    first = max((next((row for *_, row in head if any(row)), []) for head in heads.values()), key=len)
    raise NoHeader(f"{path}: {_missing_columns(first, required)} in a header row")


def _rows_under_header(path: str | Path, required: Sequence[Names], optional: Sequence[Names]) -> Iterator[_Row]:
    delimiter, header_line, header, indices = _find_header(path, required, optional)
    width = max(index for index, name in enumerate(header, 1) if name.strip())
    needed = max(index for index in indices if index is not None) + 1
    quoted = delimiter != "\t" or _is_quoted_tsv(path, header_line, width, needed)
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    for number, _, row in _delimited_rows(path, delimiter, strict=True, quoting=quoting):
        where = f"{path}, line {number}"
        if number <= header_line:
            continue
        if not "".join(row).strip():
            if width == 1:  # with no other column, an empty row is an empty text
                yield _Row(where, header, [""], indices)
        elif len(row) < needed or "".join(row[width:]).strip():
            advice = f"give every row those columns, and put cells that hold {delimiter!r} in quotes"
            raise InputError(f"{where}: {len(row)} cells under a header of {width}; {advice}")
        else:
            yield _Row(where, header, row, indices)


def _is_quoted_tsv(path: str | Path, header_line: int, width: int, needed: int) -> bool:
    """Spreadsheets quote TSV cells and scripts don't; in a script's file, quotes are part of the text."""
    lines, by_script, by_spreadsheet, spanning = stream_lines(path), False, False, 0
    try:
        for number, last, _ in _delimited_rows(path, "\t", strict=True):
            own = list(islice(lines, last - number + 1))
            if number <= header_line:
                continue
            if last == number:
                by_script |= '"' in own[0] and '"' in _QUOTED_CELL.sub("", own[0])  # a quote in a cell without quotes
            elif all(min(max(needed, 2), width) <= line.count("\t") + 1 <= width for line in own if line.strip()):
                by_script, spanning = True, spanning or number  # each of its lines is a whole row
            else:
                by_spreadsheet = True
    except InputError:
        return False
    if width == 1 and spanning:
        raise InputError(
            f"{path}, line {spanning}: a quotation runs over several lines, which could be one text or several; "
            "save the file as .txt for one text a line, or as .csv or .jsonl"
        )
    return by_spreadsheet or not by_script
