"""Adds up what a job's sockets carry, while they come and go."""

import math
from collections.abc import Mapping

from tfwatchd.core.frame import JobReading, Traffic
from tfwatchd.core.frame.missing import UNREAD, Missing
from tfwatchd.sources.linux import sockets
from tfwatchd.sources.linux.sockets import Counts, Sockets

# Listing a job's descriptors takes time, and one that computes is at work whatever its sockets do.
MAX_CORES = 0.5


class Meter:
    def __init__(self) -> None:
        self._traffic = Traffic()
        self._counts: Mapping[str, Counts] = {}

    def read(self, job: JobReading, before: JobReading | None, host: Sockets) -> Traffic | Missing:
        """After a reading that is missing, the counts have a jump in them."""
        if cores_since(before, job) > MAX_CORES * max(1, len(job.ranks)):
            return UNREAD
        inodes = set().union(*map(sockets.held_by, job.pids))
        all_counts = host.by_inode if inodes else {}
        if isinstance(all_counts, Missing):
            return all_counts
        counts = {inode: all_counts[inode] for inode in inodes & all_counts.keys()}
        for inode, now in counts.items():
            self._add(self._counts.get(inode, Counts()), now)
        self._counts = counts
        return self._traffic

    def _add(self, before: Counts, now: Counts) -> None:
        written = max(0, now.written_bytes_total - before.written_bytes_total)
        read = max(0, now.read_bytes_total - before.read_bytes_total)
        acknowledged = now.acknowledged_bytes_total - before.acknowledged_bytes_total
        # A new socket has counted its SYN, and may be a poller's that waits for the answer.
        is_one_way = before != Counts() and not (written and read)
        self._traffic = Traffic(
            self._traffic.bytes_total + written + read,
            self._traffic.one_way_bytes_total + (written + read if is_one_way else 0),
            self._traffic.queued_bytes_total + (acknowledged if before.unsent_bytes and now.unsent_bytes else 0),
        )


def cores_since(before: JobReading | None, after: JobReading) -> float:
    """With no earlier reading, a job counts as busy."""
    if before is None:
        return math.inf
    return (after.cpu_seconds_total - before.cpu_seconds_total) / (after.monotonic_seconds - before.monotonic_seconds)
