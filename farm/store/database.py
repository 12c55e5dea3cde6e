"""Opens a SQLite or PostgreSQL database, and brings its schema up to date."""

import contextlib
import importlib
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Executable, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from farm.model.errors import UsageError
from farm.system.state import state_folder

from .schema import REVISION

DEFAULT_PATH = state_folder(create=False) / "results.db"
_BUSY_SECONDS = 60
_TRIES_FOR_WAL, _SECONDS_BETWEEN_TRIES = 100, 0.05
# Without these, a client waits many minutes for a server that has left the network.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 10,
    "tcp_user_timeout": 20_000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
}
_MIGRATION_LOCK = 0x6661726D


class DatabaseError(UsageError):
    """The database cannot be reached or used."""


class DatabaseUnavailable(DatabaseError):
    """A temporary error: the server is down, or the database is locked or full."""


class NoRuns(DatabaseError):
    def __init__(self, database: object, is_missing_file: bool = False) -> None:
        super().__init__(f"there are no runs in {database}. Make one with `farm run`, or check --db.")
        self.is_missing_file = is_missing_file


class Database:
    def __init__(self, address: str | None, *, create: bool) -> None:
        """Opens the database at a URL or a path. Without `create`, it must already hold runs."""
        self._url = _parse(address or str(DEFAULT_PATH))
        self.is_sqlite = self._url.drivername == "sqlite"
        if self.is_sqlite:
            self._prepare_file(create)
            self._engine = create_engine(self._url, connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None})
            event.listen(self._engine, "connect", _configure_sqlite)
        else:
            options = {name: value for name, value in _POSTGRES_TIMEOUTS.items() if name not in self._url.query}
            self._engine = create_engine(self._url, connect_args=options, pool_pre_ping=True)
        self._driver: Any = self._engine.dialect.loaded_dbapi
        try:
            self._migrate(create)
        except BaseException:
            self.close()
            raise

    def __str__(self) -> str:
        """Where it is, without any password."""
        if self.is_sqlite:
            return str(self._url.database)
        return self._url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (DBAPIError, self._driver.Error) as error:
            original = getattr(error, "orig", error)
            is_transient = isinstance(original, (self._driver.OperationalError, self._driver.InterfaceError))
            cause = str(original).strip().partition("\n")[0]
            message = f"cannot use the database {self}: {cause}. Check --db or FARM_DB."
            raise (DatabaseUnavailable if is_transient else DatabaseError)(message) from None

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction."""
        with self.reading() as connection, connection.begin():
            if self.is_sqlite:
                # A transaction that reads before it writes can fail at once, whatever the busy timeout.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextlib.contextmanager
    def counting(self) -> Iterator[Connection]:
        """A transaction with settings for aggregating all of a run's results."""
        with self.writing() as connection:
            if not self.is_sqlite:
                # By default a million results are grouped on disk, by code that takes long to compile.
                connection.exec_driver_sql("SET LOCAL work_mem = '64MB'; SET LOCAL jit = off")
            yield connection

    def rows(self, statement: Executable) -> Sequence[Any]:
        with self.reading() as connection:
            return connection.execute(statement).all()

    def change(self, statement: Executable) -> bool:
        """Runs one statement in a transaction, and returns whether it changed a row."""
        with self.writing() as connection:
            return bool(connection.execute(statement).rowcount)

    def insert_new(self, table: Table) -> Any:
        """An INSERT that skips the rows that already exist."""
        # The engine has imported its own dialect, and the other would take as long again.
        dialect = importlib.import_module(f"sqlalchemy.dialects.{self._engine.name}")
        return dialect.insert(table).on_conflict_do_nothing()

    def _prepare_file(self, create: bool) -> None:
        path = Path(str(self._url.database))
        try:
            if not (create or path.exists()):
                raise NoRuns(self, is_missing_file=True)
            if path == DEFAULT_PATH:
                state_folder()
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DatabaseError(f"cannot make the database {self}: {error.strerror}. Check --db or FARM_DB.") from None

    def _migrate(self, create: bool) -> None:
        with self.reading() as connection:
            revision = stored_revision(connection)
        if revision == REVISION:
            return
        if revision is None and not create:
            raise NoRuns(self)
        from alembic import command, config, script

        settings = config.Config()
        settings.set_main_option("script_location", "farm.store:migrations")
        if revision not in (None, *(s.revision for s in script.ScriptDirectory.from_config(settings).walk_revisions())):
            raise DatabaseError(f"{self} was written by a newer farm, or by another program. Upgrade the farm.")
        with self.writing() as connection:
            if not self.is_sqlite:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")
        if self.is_sqlite:
            with self.reading() as connection:
                _enable_wal(connection)


def _parse(address: str) -> URL:
    if "://" not in address:
        if re.search(r"\b(password|dbname|host)=|^(postgres(ql)?|sqlite):", address):
            raise DatabaseError("the database must be a file's path, or a URL: postgresql://USER@HOST/NAME.")
        return URL.create("sqlite", database=address)
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        # The text is not repeated, because it may hold a password.
        raise DatabaseError("the database URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/NAME.") from None
    kind = url.drivername.partition("+")[0].lower()
    if kind in ("postgres", "postgresql"):
        if "@" in (url.host or ""):
            raise DatabaseError("the database URL has two @. In a password, write %40 for @.")
        return url.set(drivername="postgresql+psycopg")
    if kind != "sqlite":
        raise DatabaseError(f"the farm stores results in sqlite or postgresql, not in {kind}.")
    if url.host or url.database in (None, "", ":memory:"):
        raise DatabaseError("a SQLite URL must name a file: sqlite:///relative.db or sqlite:////absolute.db.")
    return url.set(drivername="sqlite")


def _configure_sqlite(connection: sqlite3.Connection, record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # With the write-ahead log this can lose the last moments in a power cut, but cannot corrupt.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA cache_size = -32768")


def _enable_wal(connection: Connection) -> None:
    """Turns on the write-ahead log permanently. SQLite does not wait for a lock here, so this retries."""
    for attempts_left in reversed(range(_TRIES_FOR_WAL)):
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        except DBAPIError:
            if not attempts_left:
                raise
            time.sleep(_SECONDS_BETWEEN_TRIES)
        else:
            return


def stored_revision(connection: Connection) -> str | None:
    has_version = inspect(connection).has_table("alembic_version")
    return connection.scalar(text("SELECT version_num FROM alembic_version")) if has_version else None
