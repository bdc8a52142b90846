"""Reads a table from a CSV file as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from ...models.errors import BadInput
from ...system.files import read_text

MAX_ROWS = 100_000
_MOST_TITLE_ROWS = 20
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f]\d{3})+")
_SCIENTIFIC = re.compile(r"\+?[0-9]([.,][0-9]{1,17})?[eE]\+?[0-9]{1,3}")


def read_table(path: Path, keys: Sequence[Sequence[str]]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields line numbers and rows. Column names come in lower case, with `_` between words.

    The header is the first row that has all the columns of one of `keys`.
    """
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            titles = (
                [_name(cell) for cell in row]
                for row, _ in zip(reader, range(_MOST_TITLE_ROWS), strict=False)
            )
            header = next((row for row in titles if _is_header(row, keys)), None)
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
    wanted = ", or ".join(" and ".join(key) for key in keys)
    raise BadInput(f"{path}: no header row with a column named {wanted}")


def whole_number(text: str) -> int:
    """Reads `89866`, `89,866`, `89 866`, `89866.0` or `8.9866E+04`.

    `8.99E+04` is refused, because a spreadsheet has rounded its last digits away.
    """
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if found := re.fullmatch(r"\+?([0-9]{1,18})([.,]0*)?", text):
        return int(found[1])
    if _SCIENTIFIC.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        if int(number.as_tuple().exponent) > 0:
            raise BadInput(f"{text!r} may be rounded; save it with all of its digits")
        if number == int(number):
            return int(number)
    raise BadInput(f"{text!r} is no whole number")


def real_number(text: str) -> float:
    """Reads a number with a decimal point or comma. It is for figures far below a thousand."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise BadInput(f"{text!r} is no number") from None


def _is_header(row: list[str], keys: Sequence[Sequence[str]]) -> bool:
    return len(row) > 1 and any(set(key) <= set(row) for key in keys)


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
