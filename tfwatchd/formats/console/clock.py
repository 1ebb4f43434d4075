"""The times in a console's lines: dates, times of day, and the time that a bar has run."""

import contextlib
import math
import re
from dataclasses import dataclass
from datetime import datetime

DAY_SECONDS = 86400
TIME = re.compile(r"(?<![\d:])((?:\d{4}[-/]\d\d[-/]\d\d[ t_,-]{1,3})?(?:\d{1,4}:)?\d\d?:\d\d(?:[.,]\d{1,9})?)(?!\d)")


@dataclass(slots=True)
class Clock:
    seconds: float = math.nan  # since 1970 if its lines have dates, and else since an unknown start
    shown: float = math.nan  # by its last line

    def set(self, time: str, is_bar: bool) -> None:
        """A bar's time begins anew with each epoch, and a time of day at midnight."""
        shown = _seconds_of(time)
        passed = shown - self.shown
        if passed < 0 and is_bar:
            passed = shown
        elif -DAY_SECONDS < passed < -DAY_SECONDS / 2:
            passed += DAY_SECONDS
        if not math.isnan(shown):
            self.seconds = shown if math.isnan(passed) else self.seconds + passed
            self.shown = shown


def _seconds_of(time: str) -> float:
    """A date is taken to be in this host's time zone. NaN if it is no time."""
    parts = re.findall(r"[\d.]+", time.replace(",", "."))
    with contextlib.suppress(ValueError, OverflowError):
        if time[4:5] in ("-", "/"):
            year, month, day, hour, minute = map(int, parts[:5])
            return datetime(year, month, day, hour, minute).timestamp() + sum(map(float, parts[5:]))
        if parts:
            return math.fsum(float(part) * 60**power for power, part in enumerate(reversed(parts)))
    return math.nan
