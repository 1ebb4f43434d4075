"""How a run ended: by its saved output, or else by its stored incidents and W&B's exit code."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from tfwatchd.core.frame import Reason
from tfwatchd.core.incidents import Finding
from tfwatchd.core.reasons import MEANINGS, How
from tfwatchd.core.text import clean
from tfwatchd.formats.console import container
from tfwatchd.formats.endings import ending, last_steps
from tfwatchd.formats.endings.ending import Ending
from tfwatchd.formats.opening import open_plain
from tfwatchd.offline.runs.logs import SAME_END_SECONDS, Log, format_by_content, outputs, outputs_by_job

TAIL_BYTES = 1 << 20
MAX_JOBS = 10
# Formats 1 and 2 stored a death's cause, but not its reason.
_BY_CAUSE = {"oom_kill": Reason.HOST_OOM, "disk_full": Reason.DISK_FULL, "worker_died": Reason.LOADER_DIED}
_WANDB_CTRL_C = 255
_NOT_TRAINING = re.compile(r"(?i)/(?![^/]*train)([^/]*[_.-])?(eval|test|infer|predict|export)[^/]*$")


def of_output(logs: list[Log]) -> Ending:
    """By the training's output and errors, or its ranks'. `logs` are all of one run's."""
    found = map(ending.read, _tails_of_the_training(logs))
    order = (How.DIED, How.STOPPED, How.FINISHED, How.UNKNOWN)
    echoes = (Reason.COLLECTIVE_TIMEOUT, Reason.NCCL_ERROR)
    return min(found, key=lambda each: (order.index(each.how), each.reason in echoes), default=Ending())


def of_other_jobs(logs: list[Log], own: Ending) -> Iterator[dict[str, Any]]:
    """A run has one ending, but its folder can hold the output of several jobs, and no failure may go unseen."""
    jobs = outputs_by_job(logs)[:MAX_JOBS]
    if len(jobs) == 1:
        return
    for job in jobs:
        found = of_output(job)
        if found.has_failed and found != own:
            yield {"path": clean(job[0].path), **found._asdict()}


def _tails_of_the_training(logs: list[Log]) -> list[list[str]]:
    """An evaluation or a plot may have failed in the same folder, and the run may have gone on with no output saved."""
    records = set(logs) - set(outputs(logs))
    if not records:
        return list(map(_last_lines, outputs_by_job(logs)[0]))
    end = max(log.status.st_mtime for log in records)
    together: list[list[str]] = []
    for job in outputs_by_job(logs):
        later_seconds = job[0].status.st_mtime - end
        if later_seconds < -SAME_END_SECONDS or _NOT_TRAINING.search(job[0].path):
            continue
        tails = list(map(_last_lines, job))
        if any(map(last_steps.reached, tails)):
            return tails
        if later_seconds < SAME_END_SECONDS:
            together = tails
    return together


def _last_lines(log: Log) -> list[str]:
    with (
        contextlib.suppress(OSError),
        open(open_plain(log.path), "rb") as file,
    ):  # its survey says why it cannot be read
        file.seek(max(0, log.status.st_size - TAIL_BYTES))
        data = file.read(TAIL_BYTES)
        if (log.format or format_by_content(log.path)) is container:
            data = b"".join(map(container.text_of, data.splitlines()))
        return data.replace(b"\0", b"").decode(errors="replace").splitlines()
    return []


def document(printed: Ending, death: Finding | None, exit_code: int | None) -> dict[str, Any]:
    found = printed if printed.how is How.DIED else _by_status(death, exit_code, printed)
    advice = MEANINGS[found.reason].advice if found.reason else None
    return {
        "how": found.how,
        "reason": found.reason,
        "error": found.error,
        "advice": advice,
    }


def _by_status(death: Finding | None, exit_code: int | None, printed: Ending) -> Ending:
    if death:
        label = dict(death.labels).get("reason", Reason.EXCEPTION)
        return Ending.of(death.reason or Reason(_BY_CAUSE.get(death.cause, label)))
    if printed.how is How.STOPPED or exit_code is None:
        return printed
    if exit_code:
        return Ending.of(Reason.INTERRUPTED if exit_code == _WANDB_CTRL_C else Reason.EXCEPTION)
    return Ending(How.FINISHED, printed.reason)
