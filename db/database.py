"""Opens SQLite or PostgreSQL, and brings the schema up to date."""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from filelock import FileLock
from sqlalchemy import (
    URL,
    CursorResult,
    Engine,
    Executable,
    Select,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from ..models.errors import BadInput, TiletuneError, missing_extra
from .tables import Base

HEAD = "0003"
T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    total: int


class Unavailable(TiletuneError):
    pass


class Database:
    def __init__(self, address: str) -> None:
        """Takes a SQLAlchemy URL, or the path of a SQLite file."""
        self.engine = _engine(_url(address))
        try:
            _migrate(self.engine)
        except DBAPIError as error:
            raise Unavailable(f"cannot open the database {self.engine.url}: {error.orig}") from None

    @contextmanager
    def transaction(self) -> Generator[Session]:
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def get(self, table: type[T], key: str) -> T | None:
        with self.transaction() as session:
            return session.get(table, key)

    def all(self, query: Select[T]) -> list[T]:
        with self.transaction() as session:
            return list(session.scalars(query))

    def first(self, query: Select[T]) -> T | None:
        return next(iter(self.all(query.limit(1))), None)

    def count(self, query: Select[Any]) -> int:
        return self.all(select(func.count()).select_from(query.order_by(None).subquery()))[0]

    def page(self, query: Select[T], limit: int, offset: int) -> Page[T]:
        return Page(self.all(query.limit(limit).offset(offset)), self.count(query))

    def change(self, statement: Executable) -> bool:
        """Runs one UPDATE, INSERT or DELETE, and says whether it touched a row."""
        with self.transaction() as session:
            return touched(session, statement)

    def insert_new(self, table: type[Base], **values: Any) -> Executable:
        """An INSERT that does nothing if the row's key is taken, even by a racing writer."""
        dialect = sqlite if self.engine.dialect.name == "sqlite" else postgresql
        statement = dialect.insert(table).values(**values).on_conflict_do_nothing()
        return statement.execution_options(preserve_rowcount=True)


def touched(session: Session, statement: Executable) -> bool:
    return cast(CursorResult[Any], session.execute(statement)).rowcount > 0


def sqlite_file(address: str) -> Path | None:
    """Returns the file that a database address names, or None for PostgreSQL."""
    url = _url(address)
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def _url(address: str) -> URL:
    if "://" not in address:
        return URL.create("sqlite", database=str(Path(address).expanduser().absolute()))
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise BadInput("--db is neither a path nor a database URL") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise BadInput("--db takes a SQLite file or a postgresql:// URL")
    return url


def _engine(url: URL) -> Engine:
    if url.get_backend_name() == "postgresql":
        try:
            return create_engine(url, pool_pre_ping=True, max_overflow=20)
        except ImportError:
            raise missing_extra("PostgreSQL", "fleet") from None
    if not Path(url.database or "").absolute().parent.is_dir():
        raise BadInput(f"{url.database}: the database's folder does not exist")
    engine = create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)

    def configure(connection: Any, _: Any) -> None:
        # With a write-ahead log, NORMAL loses nothing when a process is killed.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA foreign_keys = ON")

    event.listen(engine, "connect", configure)
    return engine


def _migrate(engine: Engine) -> None:
    with engine.connect() as connection:
        versioned = inspect(connection).has_table("alembic_version")
        if versioned and connection.scalar(text("SELECT version_num FROM alembic_version")) == HEAD:
            return
    from .migrations.runner import upgrade  # Alembic is slow to import, and seldom needed.

    # Two processes may open a new database at once.
    if engine.dialect.name == "sqlite":
        with FileLock(f"{engine.url.database}.lock"), engine.begin() as connection:
            connection.execute(text("PRAGMA journal_mode = WAL"))
            # The driver would commit each CREATE alone, and a kill leave half a schema.
            connection.execute(text("BEGIN IMMEDIATE"))
            upgrade(connection)
    else:
        with engine.begin() as connection:
            connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('tiletune'))"))
            upgrade(connection)
