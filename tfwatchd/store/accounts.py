"""Stores each job's account while it runs, and when it ends."""

from dataclasses import replace

from tfwatchd.core.accounts.account import Account
from tfwatchd.core.accounts.ledger import Ledger
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.store import codec
from tfwatchd.store.database import Row
from tfwatchd.store.writer import StateWriter

# A kill turns at most this much of a job's time into "unknown".
SAVE_SECONDS = 30
Ended = list[tuple[Account, tuple[str, ...]]]  # each with the receivers that the job's own watcher tells


class AccountStore:
    def __init__(self, writer: StateWriter, writes: bool = True) -> None:
        self._writes = writes
        self.ended: list[Account] = []  # kept only by a guest
        self._writer = writer
        stored = codec.readable(Account, writer.kept.accounts)
        self._ledger = Ledger([account for account in stored if account.ended or not writer.is_guest])
        writer.kept.accounts = []
        self._saved_monotonic_seconds = 0.0
        self._exec_receivers: dict[int, tuple[str, ...]] = {}  # by pid

    def lately_ended(self, wall_time: float) -> tuple[Account, ...]:
        return self._ledger.lately_ended(wall_time)

    def add(self, snapshot: Snapshot, interval_seconds: float) -> Ended:
        now = snapshot.frame.monotonic_seconds
        before = self._exec_receivers
        for account_id in self._ledger.hand_over(snapshot):
            self._put(account_id, None)
        ended = self._ledger.add(snapshot, 3 * interval_seconds + 5)
        self.add_ended(ended)
        self._exec_receivers = {job.reading.pid: job.reading.exec_receivers for job in snapshot.jobs}
        has_new_jobs = self._exec_receivers.keys() - before.keys()
        if now - self._saved_monotonic_seconds >= SAVE_SECONDS or has_new_jobs:
            self._saved_monotonic_seconds = now
            self._store(self._ledger.running)
        return [(account, before.get(account.pid, ())) for account in ended]

    def add_ended(self, accounts: list[Account]) -> None:
        self._store(accounts)
        if self._writer.is_guest:
            self.ended += accounts

    def close(self) -> None:
        self._store(self._ledger.close() if self._writer.is_guest else self._ledger.running)

    def _store(self, accounts: list[Account]) -> None:
        for account in accounts:
            ended = account.ended and round(account.ended, 2)
            stored = replace(account, seen=round(account.seen, 2), ended=ended, kept_by_exec=self._writer.is_guest)
            self._put(account.id, (account.seen, codec.encode(stored)))

    def _put(self, account_id: str, row: Row | None) -> None:
        if self._writes:
            self._writer.put("accounts", account_id, row)
