"""A progress bar for long reads."""

import sys
import time

from tfwatchd.core.text import size

BAR_CELLS = 30


class Progress:
    """Shows only on a terminal, and only once the work has taken a moment."""

    def __init__(self, total_bytes: int) -> None:
        self._total, self._done, self._started = max(1, total_bytes), 0, time.monotonic()
        self._due, self._shown = self._started + 0.5, False

    def advance(self, count: int) -> None:
        self._done += count
        if (now := time.monotonic()) >= self._due and sys.stderr.isatty():
            share, self._due, self._shown = min(1, self._done / self._total), now + 0.2, True
            bar = ("#" * round(BAR_CELLS * share)).ljust(BAR_CELLS, ".")
            left = (now - self._started) * (1 - share) / max(share, 1e-6)
            print(f"\r[{bar}] {share:4.0%} of {size(self._total)}, {left:.0f} s left\x1b[K", end="", file=sys.stderr)

    def close(self) -> None:
        print(("\r\x1b[K" if self._shown else ""), end="", file=sys.stderr, flush=True)
