"""Alerts as a message for a person with a phone: what and where first, then the evidence and what to try."""

import time
from collections.abc import Sequence

from tfwatchd.core.accounts.account import Outcome
from tfwatchd.core.text import duration
from tfwatchd.notify.notice import Notice

MAX_LISTED = 8
# None is green, which means that a job trains.
_ICONS = {
    Outcome.FINISHED: "\U0001f3c1",
    **dict.fromkeys((Outcome.DIED, Outcome.DIVERGED, Outcome.STALLED), "\U0001f534"),
}
_NAMES = {"user": "user", "slurm_job": "Slurm job", "pod": "pod", "container": "container", "unit": "unit"}


def title(notices: Sequence[Notice]) -> str:
    first = notices[0]
    what = f"{first.labels['alertname']} on {first.labels['host']}"
    if first.account:
        icon = _ICONS.get(first.account.outcome, "\u26aa")
        return f"{icon} {len(notices)} jobs have ended on {first.labels['host']}" if notices[1:] else f"{icon} {what}"
    what += f" ({len(notices)} alerts)" if len(notices) > 1 else ""
    if first.ended_wall_time is not None:
        return f"\u2705 Resolved after {duration(first.ended_wall_time - first.started_wall_time)}: {what}"
    still = f", still after {duration(max(0, time.time() - first.started_wall_time))}" if first.is_reminder else ""
    return ("\U0001f534 " if first.labels["severity"] == "critical" else "\U0001f7e0 ") + what + still


def paragraphs(notices: Sequence[Notice]) -> list[str]:
    first = notices[0]
    others = notices[1:]
    if first.ended_wall_time is not None:
        found = [f"It was: {first.summary}"]
    elif first.last_message:
        found = first.last_message.splitlines()
    else:
        found = [first.summary, f"Evidence: {first.evidence}", f"Try: {first.advice}"]
    if first.action:
        found.append(f"Done: {first.action}")
    if others:
        listed = [notice.last_message or notice.labels["run"] or notice.summary for notice in others[:MAX_LISTED]]
        more = [f"and {len(others) - MAX_LISTED} more"] if len(others) > MAX_LISTED else []
        found.append("\n".join(["Also:", *listed, *more]))
    names = [f"{name} {first.labels[label]}" for label, name in _NAMES.items() if label in first.labels]
    return [*found, ", ".join([*names, first.link_for_people or f"incident {first.id}"])]


def cut(text: str, max_bytes: int) -> str:
    data = text.encode(errors="replace")
    return text if len(data) <= max_bytes else data[: max_bytes - 3].decode(errors="ignore") + "\u2026"
