"""Tables that sort, filter, page and export, with their state in the URL."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from fastapi import Request, Response
from sqlalchemy import Select, String, cast, or_

from ...db.database import Database, Page
from ...models.scheme import ceil_div
from ...tuner.system.files import csv_text
from .rendering import page

Row = TypeVar("Row")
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
    """`number`, `code` or `label`."""
    sql: Any = None
    """The same value, in a table that the database sorts and filters."""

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
        self._limit = _MOST_CSV_ROWS if self.exporting else PAGE_ROWS
        self._offset = 0 if self.exporting else (self.number - 1) * PAGE_ROWS
        self.page = Page[Row]([], 0)

    def of_query(self, database: Database, query: Select[Row]) -> "Table[Row]":
        if self.filter:
            texts = (cast(c.sql, String) for c in self.columns if c.style != "number")
            query = query.where(or_(*(x.icontains(self.filter, autoescape=True) for x in texts)))
        key = self.sorted_by.sql.desc() if self.descending else self.sorted_by.sql.asc()
        ties = query.column_descriptions[0]["entity"].__table__.primary_key
        self.page = database.page(
            query.order_by(key.nulls_last(), *ties), self._limit, self._offset
        )
        return self

    def of_list(self, rows: Sequence[Row]) -> "Table[Row]":
        wanted, value = self.filter.lower(), self.sorted_by.value
        kept = [row for row in rows if any(wanted in c.shown(row).lower() for c in self.columns)]
        ordered = sorted(
            (r for r in kept if value(r) is not None), key=value, reverse=self.descending
        )
        ordered += [row for row in kept if value(row) is None]
        self.page = Page(ordered[self._offset :][: self._limit], len(ordered))
        return self

    @property
    def pages(self) -> int:
        return ceil_div(self.page.total, PAGE_ROWS)

    @property
    def filled_columns(self) -> list[Column[Row]]:
        rows = self.page.items
        return [c for c in self.columns if not rows or any(c.shown(row) for row in rows)]

    @property
    def kept_parameters(self) -> dict[str, str]:
        """What a new filter leaves as it is."""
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
        text = csv_text([column.title for column in self.columns], rows)
        saved_as = {"Content-Disposition": f'attachment; filename="{self.name}.csv"'}
        return Response(text.encode("utf-8-sig"), headers=saved_as, media_type="text/csv")


def page_or_csv(request: Request, template: str, *tables: Table[Any], **values: Any) -> Response:
    """The template knows each table by its name."""
    exported = next((table for table in tables if table.exporting), None)
    named: dict[str, Any] = {table.name: table for table in tables}
    return exported.csv() if exported else page(request, template, **named, **values)
