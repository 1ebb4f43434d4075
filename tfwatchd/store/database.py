"""The SQLite file in the state directory: its schema, its version, and what is done when it is damaged."""

import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from tfwatchd.core.incidents import Incident
from tfwatchd.store import codec
from tfwatchd.store.codec import TooNew

log = logging.getLogger(__name__)

NAME = "state.db"
MAX_INCIDENTS = 10_000
MAX_ACCOUNTS = 100_000
# The script at position N turns format N into N + 1. One that was released is never changed.
MIGRATIONS = (
    """
    CREATE TABLE state (key TEXT PRIMARY KEY, boot_id TEXT NOT NULL, body BLOB NOT NULL);
    CREATE TABLE incidents (key TEXT PRIMARY KEY, is_open INTEGER NOT NULL, body TEXT NOT NULL);
    CREATE TABLE outbox (key TEXT PRIMARY KEY, receiver TEXT NOT NULL, body TEXT NOT NULL);
    """,
    # The state's JSON changed too, and is upgraded as it is read.
    """
    CREATE TABLE accounts (key TEXT PRIMARY KEY, seen REAL NOT NULL, body TEXT NOT NULL);
    CREATE INDEX accounts_by_time ON accounts (seen);
    CREATE TABLE notes (key TEXT PRIMARY KEY, kind TEXT NOT NULL, body TEXT NOT NULL);
    """,
    # The state's JSON changed again. The key of the commands' digests never leaves this file.
    "INSERT INTO notes VALUES ('digest key', 'key', hex(randomblob(32)));",
)

# An account keeps its row, so that a report that is under way sees it once. A daemon may watch the same job as `exec`,
# which has seen more of it. So the daemon's account takes the place of that one only where exec has fallen silent.
_PUT_ACCOUNT = """
    INSERT INTO accounts VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET seen = excluded.seen, body = excluded.body
    WHERE instr(excluded.body, '"kept_by_exec":true') OR NOT instr(body, '"kept_by_exec":true')
        OR (instr(body, '"ended":null') AND excluded.seen > seen)
"""

Row = tuple[str | float, str | bytes]
Changes = Mapping[tuple[str, str], Row | None]  # by table and key; None deletes


@dataclass(frozen=True, slots=True)
class Record:
    incident: Incident
    detail: str = ""  # a stack or an error line, which is never exported
    chunks: tuple[str, ...] = ()  # of its recording
    actions: tuple[str, ...] = ()  # what was done about it

    def is_about(self, key: str) -> bool:
        return key in (self.incident.finding.run, self.incident.finding.subject)


def _connect(folder: str, mode: str) -> sqlite3.Connection:
    uri = f"file:{quote(os.fsencode(os.path.join(folder, NAME)))}?mode={mode}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def _version(connection: sqlite3.Connection, folder: str) -> int:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise TooNew(os.path.join(folder, NAME), version, len(MIGRATIONS))
    return int(version)


def open_to_write(folder: str) -> sqlite3.Connection:
    """Raises TooNew, OSError and sqlite3.Error."""
    try:
        return _open_checked(folder)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        _set_aside(folder, error)
    return _open_checked(folder)


def _keep_private(folder: str) -> None:
    """It holds the jobs' lines and errors, and the folder may be one that others can enter. Its journal follows it."""
    # Only a new file is opened: closing a descriptor of one that is in use would drop SQLite's locks.
    with contextlib.suppress(OSError):
        os.close(os.open(os.path.join(folder, NAME), os.O_CREAT | os.O_EXCL, 0o600))
    for path in Path(folder).glob(f"{NAME}*"):
        with contextlib.suppress(OSError):
            path.chmod(path.stat().st_mode & 0o700)


def _open_checked(folder: str) -> sqlite3.Connection:
    _keep_private(folder)
    connection = _connect(folder, "rwc")
    try:
        version = _version(connection, folder)
        (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok" or (version < 1 and connection.execute("SELECT 1 FROM sqlite_master").fetchone()):
            error = sqlite3.DatabaseError("it is not ours" if verdict == "ok" else verdict)
            error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise error
        connection.execute("PRAGMA cache_size = -256")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            connection.executescript(f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {number}; COMMIT;")
    except Exception:
        connection.close()
        raise
    return connection


def _set_aside(folder: str, error: Exception) -> None:
    path = os.path.join(folder, NAME)
    aside = f"{path}.damaged-{time.time_ns()}"
    os.rename(path, aside)
    with contextlib.suppress(FileNotFoundError):
        os.rename(f"{path}-journal", f"{aside}-journal")
    log.error("%s is damaged (%s); it is kept as %s, and a new one is begun", path, error, aside)


def apply(connection: sqlite3.Connection, changes: Changes) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for (table, key), row in changes.items():
            if row is None:
                connection.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
            elif table == "accounts":
                connection.execute(_PUT_ACCOUNT, (key, *row))
            else:
                connection.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)", (key, *row))
        tables = {table for table, _ in changes}
        if "incidents" in tables:
            oldest = "SELECT key FROM incidents ORDER BY key DESC LIMIT 1 OFFSET ?"
            connection.execute(f"DELETE FROM incidents WHERE NOT is_open AND key <= ({oldest})", (MAX_INCIDENTS,))
        if "accounts" in tables:
            oldest = "SELECT seen FROM accounts ORDER BY seen DESC LIMIT 1 OFFSET ?"
            connection.execute(f"DELETE FROM accounts WHERE seen <= ({oldest})", (MAX_ACCOUNTS,))


def records(bodies: Iterable[tuple[str | bytes]]) -> list[Record]:
    return list(codec.readable(Record, (body for (body,) in bodies)))


def history(folder: str, limit: int, before: str = "", prefix: str = "", about: str = "") -> list[Record]:
    """Newest first, since an id begins with its time. Raises TooNew and sqlite3.Error."""
    # Not read-only: after a kill, the first to open the file must roll its journal back.
    with contextlib.closing(_connect(folder, "rw")) as connection:
        version = _version(connection, folder)
        query = """SELECT body FROM incidents WHERE key < ? AND substr(key, 1, ?) = ?
            AND (instr(body, ?) OR instr(body, ?)) ORDER BY key DESC LIMIT ?"""
        texts = [f'"{name}":{codec.encode(about)}' if about else "" for name in ("run", "subject")]
        values = before or "~", len(prefix), prefix, *texts, limit
        return records(connection.execute(query, values)) if version else []


def accounts(folder: str, since_wall_time: float) -> Iterator[str]:
    """As JSON. They are read a page at a time, since a reader holds up every writer. Raises as `history` does."""
    with contextlib.closing(_connect(folder, "rw")) as connection:
        version = _version(connection, folder)
        query = "SELECT rowid, body FROM accounts NOT INDEXED WHERE rowid > ? AND seen >= ? LIMIT 2000"
        page = [(0, "")]
        while version > 1 and (page := connection.execute(query, (page[-1][0], since_wall_time)).fetchall()):
            yield from (body for _, body in page)
