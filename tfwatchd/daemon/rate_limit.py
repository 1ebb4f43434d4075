"""How much of our time one client may take on one route, so that a flood slows neither the loop nor a scrape."""

import threading
import time

from tfwatchd.core.dicts import drop_oldest

CORE_RATIO = 0.25
BURST_SECONDS = 2.5
# So at most 100 requests a second, and 1,000 at once.
LEAST_SECONDS = 0.0025
MAX_CLIENTS = 1024


class RateLimit:
    def __init__(self) -> None:
        self._paid_at: dict[tuple[str, str], float] = {}  # when each will have made up for what it took
        self._lock = threading.Lock()

    def is_spent(self, client: tuple[str, str]) -> bool:
        return (self._paid_at.get(client, 0) - time.monotonic()) * CORE_RATIO >= BURST_SECONDS

    def charge(self, client: tuple[str, str], cpu_seconds: float) -> None:
        with self._lock:
            start = max(time.monotonic(), self._paid_at.pop(client, 0))
            self._paid_at[client] = start + max(LEAST_SECONDS, cpu_seconds) / CORE_RATIO
            drop_oldest(self._paid_at, MAX_CLIENTS)
