"""Writes to the state directory from a thread of its own. If the disk is full, read-only or hung, work goes on."""

import contextlib
import fcntl
import logging
import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from tfwatchd.core.dicts import drop_oldest
from tfwatchd.store import codec, database
from tfwatchd.store.codec import Unreadable
from tfwatchd.store.database import Changes, Record, Row
from tfwatchd.store.recordings import RecordingStore

log = logging.getLogger(__name__)
T = TypeVar("T")
RETRY_SECONDS = 10
HUNG_SECONDS = 2
MAX_WAITING_ROWS = 20_000
MAX_WAITING_CHUNKS = 32
MAX_READERS = 4
LAST_ACCOUNTS = 700  # every job that may still run, and those that it may have restarted from


class InUse(Exception):
    """Another daemon has the directory."""


@dataclass
class Kept:
    """What the last daemon left."""

    boot_id: str = ""
    state: bytes = b""
    open_records: list[Record] = field(default_factory=list)
    outbox: list[tuple[str, str, str]] = field(default_factory=list)  # key, receiver, body
    notes: list[tuple[str, str, str]] = field(default_factory=list)  # key, kind, body
    accounts: list[str] = field(default_factory=list)  # the last ones, oldest first


def _lock(folder: str) -> int:
    """Returns the descriptor that holds the lock. Raises InUse and OSError."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # this works on a read-only disk too
    if _try_to_lock(fd):  # NFS locks only what is open for writing, and some file systems nothing
        os.close(fd)
        fd = os.open(os.path.join(folder, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
        if problem := _try_to_lock(fd):
            log.warning("cannot lock %s (%s); start no second daemon on it", folder, problem.strerror)
    return fd


def _try_to_lock(fd: int) -> OSError | None:
    """Returns why the file system cannot lock it, or None."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        raise InUse("another tfwatchd uses it") from None
    except OSError as error:
        return error
    return None


class StateWriter:
    def __init__(self, folder: str, recordings_bytes: float, is_guest: bool = False) -> None:
        """Raises InUse and TooNew. With any other failure it works from memory, and `problem` says why.

        A guest shares the directory with a daemon and with other guests. It only adds incidents and accounts.
        """
        self.is_guest = is_guest
        self.folder = folder
        self.problem = ""
        self.kept = Kept()
        self.digest_key = secrets.token_hex()  # the database's takes its place, so that digests outlast a restart
        self.recordings = RecordingStore(folder, recordings_bytes)
        self._lock_fd: int | None = None
        self._connection: sqlite3.Connection | None = None
        self._changed = threading.Condition()
        self._rows: dict[tuple[str, str], Row | None] = {}
        self._chunks: dict[str, bytes] = {}
        self._open_transactions = 0
        self._asked = 0  # how many writes
        self._tried = 0  # how many of those are stored, or have failed
        self._readers = threading.BoundedSemaphore(MAX_READERS)
        try:
            self._read(self._open())
        except (OSError, sqlite3.Error) as error:
            self._report(error)
        threading.Thread(target=self._serve, name="store", daemon=True).start()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is put meanwhile is stored together, or not at all."""
        with self._changed:
            self._open_transactions += 1
        try:
            yield
        finally:
            with self._changed:
                self._open_transactions -= 1
                self._changed.notify_all()

    def put(self, table: str, key: str, row: Row | None) -> None:
        if self.is_guest and table != "accounts":
            if table != "incidents" or not row:
                return
            row = False, row[1]  # or the next daemon would take an open one for its own
        with self._changed:
            self._rows[table, key] = row
            drop_oldest(self._rows, MAX_WAITING_ROWS)
            self._ask()

    def put_chunk(self, name: str, data: bytes) -> None:
        with self._changed:
            self._chunks[name] = data
            drop_oldest(self._chunks, MAX_WAITING_CHUNKS)
            self._ask()

    def settle(self) -> None:
        """Waits a moment for what was put to be stored, or to fail."""
        with self._changed:
            asked = self._asked
            if not self._changed.wait_for(lambda: self._tried >= asked, HUNG_SECONDS):
                self._report(TimeoutError("the disk does not answer"))

    def history(self, limit: int, before: str = "", about: str = "") -> list[Record]:
        """With what could not be stored yet."""
        with self._changed:
            rows = [(row[1],) for (table, _), row in self._rows.items() if table == "incidents" and row]
        found: list[Record] = []
        if self._readers.acquire(timeout=HUNG_SECONDS):  # a hung disk must not take every connection
            try:
                with contextlib.suppress(sqlite3.Error, Unreadable):
                    found = database.history(self.folder, limit, before, about=about)
            finally:
                self._readers.release()
        found += database.records(rows)
        by_id = {record.incident.id: record for record in found if not about or record.is_about(about)}
        return [by_id[key] for key in sorted(by_id, reverse=True) if key < (before or "~")][:limit]

    def notes(self, kind: str, of: type[T]) -> dict[str, T]:
        """Those that the last daemon left, by key."""
        return {
            key: note
            for key, its_kind, body in self.kept.notes
            if its_kind == kind
            for note in codec.readable(of, [body])
        }

    def _ask(self) -> None:
        self._asked += 1
        self._changed.notify_all()

    def _is_removed(self) -> bool:
        is_held = self._connection is not None and not self.is_guest
        return is_held and not os.path.lexists(os.path.join(self.folder, database.NAME))

    def _open(self) -> sqlite3.Connection:
        if self._connection and self._lock_fd is not None and self._is_removed():
            log.warning("the state in %s was removed, and is written again", self.folder)
            os.close(self._lock_fd)
            removed = self._connection
            self._connection = None
            self._lock_fd = None
            with contextlib.closing(removed):  # its file lasts for as long as it is open
                removed.backup(self._open())
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        if self._lock_fd is None and not self.is_guest:
            self._lock_fd = _lock(self.folder)
        self._connection = self._connection or database.open_to_write(self.folder)
        return self._connection

    def _read(self, connection: sqlite3.Connection) -> None:
        last = connection.execute("SELECT body FROM accounts ORDER BY seen DESC LIMIT ?", (LAST_ACCOUNTS,)).fetchall()
        self.kept.accounts = [body for (body,) in reversed(last)]
        keys = dict(connection.execute("SELECT key, body FROM notes WHERE kind = 'key'"))
        self.digest_key = keys.get("digest key", self.digest_key)
        if self.is_guest:
            return
        boot_id, state = connection.execute("SELECT boot_id, body FROM state").fetchone() or ("", b"")
        self.kept = Kept(
            boot_id,
            state,
            open_records=database.records(connection.execute("SELECT body FROM incidents WHERE is_open")),
            outbox=connection.execute("SELECT key, receiver, body FROM outbox").fetchall(),
            notes=connection.execute("SELECT key, kind, body FROM notes").fetchall(),
            accounts=self.kept.accounts,
        )

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._asked > self._tried, RETRY_SECONDS)
                self._changed.wait_for(lambda: not self._open_transactions)
                asked = self._asked
                rows = dict(self._rows)
                chunks = self._chunks
                self._chunks = {}
            stored = self._write(rows, chunks) if rows or chunks or self._is_removed() else {}
            with self._changed:
                self._rows = {key: row for key, row in self._rows.items() if (key, row) not in stored.items()}
                self._tried = asked
                self._changed.notify_all()

    def _write(self, rows: Changes, chunks: dict[str, bytes]) -> Changes:
        stored: Changes = {}
        try:
            database.apply(self._open(), rows)
            stored = rows
            for name, data in chunks.items():
                self.recordings.put(name, data)
        except (OSError, sqlite3.Error, InUse, Unreadable) as error:
            self._report(error)
            if self._connection:  # opened anew, in case the disk has been mounted again
                self._connection.close()
                self._connection = None
        else:
            if self.problem:
                log.info("state is kept in %s again", self.folder)
                self.problem = ""
        return stored

    def _report(self, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or str(error)
        if not self.problem:
            lost = "alerts still go out, but a restart would forget them, and nothing is recorded"
            log.warning("cannot keep state in %s: %s; %s", self.folder, reason, lost)
        self.problem = f"cannot keep state in {self.folder}: {reason}"
