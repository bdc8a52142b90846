"""Reads a table from a CSV file as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from ...models.errors import BadInput
from ..system.files import read_text

MAX_ROWS = 100_000
_MOST_TITLE_ROWS = 20
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f]\d{3})+")


def read_table(path: Path, key_column: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Line numbers and rows. Column names come in lower case, with `_` between words."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            titles = (
                [_name(cell) for cell in row]
                for row, _ in zip(reader, range(_MOST_TITLE_ROWS), strict=False)
            )
            header = next((row for row in titles if key_column in row and len(row) > 1), None)
            rows = (
                [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
                if header
                else []
            )
        except csv.Error as error:
            raise BadInput(f"{path}: line {reader.line_num}: {error}") from None
        if header:
            yield from _records(path, header, rows)
            return
    raise BadInput(f"{path}: no header row with a column named {key_column}")


def whole_number(text: str) -> int:
    """`89866`, `89,866`, `89 866` or `89866.0`."""
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if found := re.fullmatch(r"\+?([0-9]{1,18})([.,]0*)?", text):
        return int(found[1])
    raise BadInput(f"{text!r} is no whole number; save it without rounding or an exponent")


def real_number(text: str) -> float:
    """For figures that are far below a thousand, so that a comma can only be a decimal one."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise BadInput(f"{text!r} is no number") from None


def _records(
    path: Path, header: list[str], rows: list[tuple[int, list[str]]]
) -> Iterator[tuple[int, dict[str, str]]]:
    if len(rows) > MAX_ROWS:
        raise BadInput(f"{path}: {len(rows)} rows are over the limit of {MAX_ROWS}")
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise BadInput(f"{path}: two columns are named {twice[0]}")
    for line, row in rows:
        if any(map(str.strip, row[len(header) :])):
            raise BadInput(f"{path}: line {line} has more cells than the header; quote its commas")
        if [_name(cell) for cell in row] != header:
            yield (
                line,
                {
                    name: cell.strip()
                    for name, cell in zip(header, row, strict=False)
                    if cell.strip()
                },
            )


def _name(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", cell.lower()))
