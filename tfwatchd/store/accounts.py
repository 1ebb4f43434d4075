"""Stores each job's account while it runs, and when it ends."""

from dataclasses import replace

from tfwatchd.core.accounts.account import Account
from tfwatchd.core.accounts.ledger import Ledger
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.store import codec
from tfwatchd.store.writer import StateWriter

# A kill turns at most this much of a job's time into "unknown".
SAVE_SECONDS = 30
Ended = list[tuple[Account, tuple[str, ...]]]  # each with the receivers that the job's own watcher tells


class AccountStore:
    def __init__(self, writer: StateWriter) -> None:
        self.ended: list[Account] = []  # kept only by a guest
        kept = [each for each in codec.readable(Account, writer.kept.accounts) if each.ended or not writer.is_guest]
        self._writer, self._ledger, writer.kept.accounts = writer, Ledger(kept), []
        self._saved, self._told = 0.0, dict[int, tuple[str, ...]]()

    def add(self, snapshot: Snapshot, interval_seconds: float) -> Ended:
        now, before = snapshot.frame.monotonic_seconds, self._told
        ended = self._store(self._ledger.add(snapshot, 3 * interval_seconds + 5))
        self._told = {job.reading.pid: job.reading.told for job in snapshot.jobs}
        if now - self._saved >= SAVE_SECONDS or self._told.keys() - before.keys():
            self._saved = now
            self._store(self._ledger.running)
        return [(each, before.get(each.pid, ())) for each in ended]

    def close(self) -> Ended:
        ended = self._store(self._ledger.close() if self._writer.is_guest else [])
        self._store(self._ledger.running)
        return [(each, ()) for each in ended]

    def _store(self, accounts: list[Account]) -> list[Account]:
        for each in accounts:
            shown = replace(each, seen=round(each.seen, 2), ended=each.ended and round(each.ended, 2))
            shown = replace(shown, kept_by_exec=self._writer.is_guest)
            self._writer.put("accounts", each.id, (each.seen, codec.encode(shown)))
        self.ended += [each for each in accounts if each.ended and self._writer.is_guest]
        return accounts
