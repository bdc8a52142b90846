"""Tables that sort, filter, page and export, with their state in the URL."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar
from urllib.parse import urlencode

from fastapi import Request, Response
from sqlalchemy import Select

from ...db.database import Database, Page
from ...models.scheme import ceil_div
from ...system.files import csv_text
from .rendering import page

Row = TypeVar("Row")
_Query: TypeAlias = "Select[*tuple[Any, ...]]"
PAGE_ROWS = 25
_MOST_CSV_ROWS = 100_000


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: str
    value: Callable[[Row], Any]
    """What it sorts by and exports."""
    text: Callable[[Any], str] = str
    link: Callable[[Row], str | None] = lambda _: None
    style: str = ""
    """`number`, `code`, `names` or `label`."""
    sql: Any = None
    """What the database sorts by. Without it, sorting reads every row."""
    aliases: Callable[[Row], str] = lambda _: ""
    """More text by which a filter finds the row."""
    detail: Callable[[Row], str | None] = lambda _: None
    """A second line in the cell, in small type."""
    unit: str = ""
    """That of `value`, for a CSV file's header."""

    @property
    def csv_title(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    def shown(self, row: Row) -> str:
        value = self.value(row)
        return "" if value is None else self.text(value)


class Table(Generic[Row]):
    def __init__(self, request: Request, name: str, columns: Sequence[Column[Row]], order: str):
        """`order` is the title to sort by at first, after a `-` for descending."""
        self.name, self.columns, self._parameters = name, columns, request.query_params
        self.filter = self._parameters.get(f"{name}.filter", "").replace("\0", "").strip()
        titles = {column.title: column for column in columns}
        asked = self._parameters.get(f"{name}.sort", order)
        order = asked if asked.removeprefix("-") in titles else order
        self.sorted_by, self.descending = titles[order.removeprefix("-")], order.startswith("-")
        number = self._parameters.get(f"{name}.page", "")
        self.number = max(int(number), 1) if number.isdecimal() and len(number) < 8 else 1
        self.exporting = self._parameters.get("csv") == name
        self.page = Page[Row]([], 0)
        self.shown_columns = list(columns)
        """The same on every page and under every filter."""

    def of_query(self, database: Database, query: _Query) -> "Table[Row]":
        """Takes a query for whole rows of one table, or for some fields.

        A filter reads every row, because it matches the text as shown, which SQL cannot spell.
        """
        query = query.order_by(*self._sql_order(query))
        total = database.count(query)
        if total <= PAGE_ROWS:
            return self.of_list(_rows(database, query))
        if self.filter or self.sorted_by.sql is None:
            return self._arrange(_rows(database, query))
        offset, limit = self._window(total)
        self.page = Page(_rows(database, query.offset(offset).limit(limit)), total)
        return self

    def of_list(self, rows: Sequence[Row]) -> "Table[Row]":
        """With all rows at hand, it leaves out the columns that are empty in each."""
        self.shown_columns = [c for c in self.columns if any(c.shown(row) for row in rows)]
        return self._arrange(rows)

    def _arrange(self, rows: Sequence[Row]) -> "Table[Row]":
        words = self.filter.casefold().split()
        kept = [row for row in rows if not words or self._has_all(row, words)]
        values = [(self.sorted_by.value(row), row) for row in kept]
        filled = (pair for pair in values if pair[0] is not None)
        ordered = [row for _, row in sorted(filled, key=lambda x: x[0], reverse=self.descending)]
        ordered += [row for value, row in values if value is None]
        offset, limit = self._window(len(ordered))
        self.page = Page(ordered[offset : offset + limit], len(ordered))
        return self

    def _sql_order(self, query: _Query) -> list[Any]:
        ties = list(query.column_descriptions[0]["entity"].__table__.primary_key)
        if (key := self.sorted_by.sql) is None:
            return ties
        return [(key.desc() if self.descending else key.asc()).nulls_last(), *ties]

    def _window(self, total: int) -> tuple[int, int]:
        """Returns the offset and the limit. A page past the end becomes the last."""
        self.number = max(1, min(self.number, ceil_div(total, PAGE_ROWS)))
        return (0, _MOST_CSV_ROWS) if self.exporting else ((self.number - 1) * PAGE_ROWS, PAGE_ROWS)

    def _has_all(self, row: Row, words: Sequence[str]) -> bool:
        shown = [column.shown(row) for column in self.columns]
        more = (f"{column.detail(row) or ''} {column.aliases(row)}" for column in self.columns)
        text = " ".join([*shown, *more]).casefold()
        return all(word in text for word in words)

    @property
    def pages(self) -> int:
        return ceil_div(self.page.total, PAGE_ROWS)

    @property
    def kept_parameters(self) -> dict[str, str]:
        """The URL's parameters that a new filter keeps."""
        own = (f"{self.name}.filter", f"{self.name}.page")
        return {key: value for key, value in self._parameters.items() if key not in own}

    def url(self, **changes: object) -> str:
        own = {f"{self.name}.{key}": value for key, value in changes.items()}
        return f"?{urlencode({**self._parameters, **own})}#{self.name}"

    def sort_url(self, column: Column[Row]) -> str:
        descend = not self.descending if column is self.sorted_by else column.style == "number"
        return self.url(sort="-" * descend + column.title, page=1)

    @property
    def csv_url(self) -> str:
        return f"?{urlencode({**self._parameters, 'csv': self.name})}"

    def csv(self) -> Response:
        rows = ([column.value(row) for column in self.columns] for row in self.page.items)
        text = csv_text([column.csv_title for column in self.columns], rows)
        saved_as = {"Content-Disposition": f'attachment; filename="{self.name}.csv"'}
        return Response(text.encode("utf-8-sig"), headers=saved_as, media_type="text/csv")


def _rows(database: Database, query: _Query) -> list[Any]:
    with database.transaction() as session:
        result = session.execute(query)
        return list(result.scalars() if len(query.column_descriptions) == 1 else result)


def page_or_csv(request: Request, template: str, *tables: Table[Any], **values: Any) -> Response:
    """Returns the CSV that the URL asks for, or the page, which gets each table by its name."""
    exported = next((table for table in tables if table.exporting), None)
    named: dict[str, Any] = {table.name: table for table in tables}
    return exported.csv() if exported else page(request, template, **named, **values)
