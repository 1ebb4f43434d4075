"""How a job ended: its status, the rank that failed first and why, and whether somebody asked it to stop."""

import os
import re
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tfwatchd.core.frame import ChildExit, Exit, JobReading, Output, Reason
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.history import exits
from tfwatchd.core.reasons import How
from tfwatchd.formats.endings import crash_reason, ending, last_steps
from tfwatchd.formats.endings.crash_reason import Crash, CrashReason
from tfwatchd.sources.jobs import outputs, wrappers
from tfwatchd.sources.jobs.identities import Identities
from tfwatchd.sources.jobs.outputs import Text
from tfwatchd.sources.jobs.watched import Watched
from tfwatchd.sources.linux.exits import Exits
from tfwatchd.sources.linux.guarded import Attempts
from tfwatchd.sources.runs.files import Pane

READ_SECONDS = 0.7
# A file server's clock may be behind ours.
CLOCK_SLACK_SECONDS = 60
# A job may save before it goes. One that outlasts this has caught the signal and gone on.
STOPPING_SECONDS = 600
_PidsByRank = Mapping[int | None, int]  # an error that names no rank is in none of them


class Endings:
    def __init__(self, heard: Exits, identities: Identities) -> None:
        self._heard = heard
        self._identities = identities
        self._attempts = Attempts(READ_SECONDS)

    def of(self, job: Watched, status: int | Missing) -> tuple[Exit, Crash]:
        lead = ChildExit(job.stat.pid, 0, known(status) or 0, job.rank_of(job.stat.pid))
        ended = Exit(job.stat.key, status, pid=lead.pid, rank=lead.rank)
        # The others fail, or are stopped, because of the first.
        failed = [child for child in (*job.failed_ranks, lead) if exits.is_failure(child.wait_status) and status != 0]
        started = job.stat.started_wall_time
        texts = self._texts(job.stat.key, job.uid, [(pid, job.places(pid)) for pid in job.outputs], started)
        pids_by_rank: _PidsByRank = {rank: stat.pid for rank, stat in job.ranks.items()}
        if failed:
            failed.sort(key=lambda child: self._heard.position(child.pid))
            culprit, error = _first_to_fail(job, failed, texts, pids_by_rank)
            ended = replace(ended, wait_status=culprit.wait_status, pid=culprit.pid, rank=culprit.rank)
        else:
            ended, error = _by_its_output(ended, texts, pids_by_rank)
            if known(status) is not None:  # any error was caught
                ended = replace(ended, raised_wall_time=None, ends_in_traceback=False)
                error = None
        has_lost_reader = signal.SIGINT in (self._heard.status(pid, None) for pid in job.readers)
        ended = _with_its_reasons(ended, error, [*self._said_by_slurm(job), *texts], started, has_lost_reader)
        path = _log_path(ended, texts) or outputs.path_of(job.wrapper, self._identities)
        return ended, Crash(error, path)

    def of_missed(self, job: JobReading) -> tuple[Exit, Crash]:
        """Of one that ended while no daemon ran."""
        texts = self._texts(job.key, -1, [(job.pid, job.outputs)], job.started_wall_time)
        ended = Exit(job.key, Missing("tfwatchd was not running"), pid=job.pid, was_missed=True)
        ended, error = _by_its_output(ended, texts, {part.rank or 0: part.pid for part in job.ranks})
        ended = _with_its_reasons(ended, error, texts, job.started_wall_time, has_lost_reader=False)
        ended = replace(ended, asked_to_stop=job.asked_to_stop or ended.asked_to_stop)
        return ended, Crash(error, _log_path(ended, texts))

    def _said_by_slurm(self, job: Watched) -> list[Text]:
        """It writes why it ends a job straight into the output file, past what `exec` relays."""
        if not job.identity.owner.slurm_job:
            return []
        places = outputs.places_of(job.wrapper, self._identities)
        return self._texts(job.stat.key, job.uid, [(job.wrapper, places)], job.stat.started_wall_time)

    def _texts(
        self, key: str, uid: int, places: Sequence[tuple[int, Sequence[Output | Pane]]], started_wall_time: float
    ) -> list[Text]:
        """A file that the job has never written to holds only an earlier job's lines."""
        texts = self._attempts.run(key, uid, partial(outputs.texts, places)) or []
        return [text for text in texts if text.modified_wall_time >= started_wall_time - CLOCK_SLACK_SECONDS]


def _with_its_reasons(
    ended: Exit, error: CrashReason | None, texts: Sequence[Text], started_wall_time: float, has_lost_reader: bool
) -> Exit:
    told = [ending.read(text.lines, started_wall_time) for text in texts]
    notices = [found.reason for found in told if found.reason and found.how is not How.DIED]
    is_asked = _was_asked(known(ended.wait_status), set(notices) - {Reason.EARLY_STOP}, has_lost_reader)
    ended = replace(ended, lost_a_peer=bool(error and error.lost_a_peer))
    return replace(ended, asked_to_stop=is_asked, reason=error and error.reason, notice=next(iter(notices), None))


def _was_asked(status: int | None, stops: set[Reason], has_lost_reader: bool) -> bool:
    # Lightning catches Ctrl-C and exits with 1, and submitit exits with 255 once it has requeued its job.
    has_exited = status is None or os.WIFEXITED(status)
    if has_exited and (has_lost_reader or stops & {Reason.INTERRUPTED, Reason.PREEMPTED}):
        return True
    may_be_killed = status is None or exits.signal_of(status) == signal.SIGKILL
    return may_be_killed and bool(stops - {Reason.INTERRUPTED})


def _log_path(ended: Exit, texts: Sequence[Text]) -> str:
    """Of the process that failed. Its errors go to the last of its files."""
    own = [text for text in texts if text.pid in (None, ended.pid)]
    return next((text.path for text in reversed(own or texts) if text.path), "")


def _by_its_output(ended: Exit, texts: Sequence[Text], pids_by_rank: _PidsByRank) -> tuple[Exit, CrashReason | None]:
    """All that is known of a job whose status is not."""
    raised: list[tuple[CrashReason, Text]] = []
    completions = []
    for text in texts:
        if text.is_rewritten:
            continue
        is_complete, count = last_steps.read(text.lines, text.seen)
        errors = _fatal_errors(text.lines[:count])
        # What was taken for the next trial may have been its next epoch.
        if not errors and (later := _fatal_errors(text.lines)):
            errors = [error._replace(is_last=False) for error in later]
            is_complete = False
        raised += [(error, text) for error in errors]
        if is_complete is not None:
            completions.append(is_complete)
    ended = replace(ended, made_last_step=min(completions, default=None))
    if not raised:
        return ended, None
    error, text = min(raised, key=lambda found: found[0].follows)
    if error.rank in pids_by_rank:
        ended = replace(ended, rank=error.rank, pid=pids_by_rank[error.rank])
    return replace(ended, raised_wall_time=text.modified_wall_time, ends_in_traceback=error.is_last), error


def _fatal_errors(lines: Sequence[str]) -> list[CrashReason]:
    return [error for error in crash_reason.read(lines) if error.may_be_fatal]


def _first_to_fail(
    job: Watched, failed: list[ChildExit], texts: list[Text], pids_by_rank: _PidsByRank
) -> tuple[ChildExit, CrashReason | None]:
    """A rank that has raised can hang on its way out, and so end after those that timed out waiting for it."""
    said: dict[int | None, CrashReason] = {}  # by pid
    for text in texts:
        for reason in crash_reason.read(text.lines):
            said.setdefault(pids_by_rank.get(reason.rank, text.pid), reason)
    first = failed[0]
    error = said.get(first.pid) or said.get(None)
    causes = [(pid, cause) for pid, cause in said.items() if pid is not None and not cause.follows]
    if error and error.follows and causes:
        pid, error = causes[0]
        first = next((child for child in failed if child.pid == pid), first._replace(pid=pid, rank=job.rank_of(pid)))
    return first, error


def was_stopped(job: Watched) -> bool:
    """By `exec`, or by a signal that passed through it."""
    times = (text for _, text in wrappers.notes(job.wrapper, wrappers.STOPPED) if re.fullmatch("[0-9]{1,12}", text))
    return any(max(job.stat.started_wall_time, time.time() - STOPPING_SECONDS) <= int(stopped) for stopped in times)
