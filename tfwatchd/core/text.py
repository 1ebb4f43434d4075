"""Figures and users' text, made fit to show."""

import zlib
from collections.abc import Collection

MAX_NAME_LENGTH = 512
# Begins each line that `exec` adds to a job's output, so that no reader takes it for the job's.
OWN_LINE = "tfwatchd: "


def clean(text: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Spell out undecodable bytes, control characters and terminal escapes. Cut names stay distinct."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else _escape(char) for char in text)
    if len(text) > max_length:
        text = f"{text[: max_length - 9]}~{zlib.crc32(text.encode()):08x}"
    return text


def _escape(char: str) -> str:
    # Python keeps a byte that is not UTF-8 as a lone surrogate.
    return f"\\x{ord(char) - 0xDC00:02x}" if "\udc80" <= char <= "\udcff" else ascii(char)[1:-1]


def called(name: str, run: str, pid: int | None) -> str:
    """A job's name alone does not tell the trials of a sweep apart."""
    place = run or f"pid {pid}"
    return f"{name} ({place})"


def listed(names: Collection[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + more or "none"


def number(value: float) -> str:
    if abs(value) >= 9.95:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 1 else f"{value:.2g}"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{number(count)} {unit}"
        count /= 1024
    return f"{number(count)} TiB"


def brief(seconds: float) -> str:
    """The time of an op or a step."""
    if abs(seconds) >= 1:
        return f"{number(seconds)} s"
    if abs(seconds) >= 1e-3:
        return f"{number(seconds * 1e3)} ms"
    return f"{number(seconds * 1e6)} us"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 2 * 86400 else f"{seconds / 86400:,.0f} days"
