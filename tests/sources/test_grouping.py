"""Which run each log is shown in."""

from tfwatchd.core.frame import Checkpoint, JobReading, Point, Series
from tfwatchd.core.frame.missing import Missing
from tfwatchd.formats.tags import BAR, meaning_of
from tfwatchd.formats.tfevents.names import Origin
from tfwatchd.sources.runs.files import LogFile, LogsReport, Saved
from tfwatchd.sources.runs.grouping import REOPENING_TICKS, Grouping
from tfwatchd.sources.runs.run_names import RunNames


def log(path, run, log_format, tag):
    series = (Series(tag, path, meaning_of(tag), (Point(1, 7, 1),), 0),)
    return LogFile(path, path, 0, 0, run, Origin(None, "", None), 0, log_format, path, series=series)


EVENTS = log("/tb/events.out.tfevents.1.a", "/tb", "events", "loss")
TABLE = log("/csv/metrics.csv", "/csv", "table", "accuracy")
CONSOLE = log("/nohup.out", "", "console", BAR)


def join(grouping, files, open_runs=(), closed_runs=(), saved=None):
    job = JobReading(
        key="job",
        pid=7,
        program="python",
        started_wall_time=0,
        monotonic_seconds=0,
        open_runs=open_runs,
        closed_runs=closed_runs,
        pids=(7,),
        threads=(),
        cpu_seconds_total=0,
        major_faults_total=0,
    )
    links = {file.path: job.key for file in files}
    runs, (job,) = grouping.join([LogsReport(tuple(files))], (job,), links, {job.key: saved or Saved()})
    return runs, job


def tags(runs):
    return {run.key: {series.tag for series in run.series} for run in runs}


def test_a_job_with_three_logs_has_one_run_and_its_table_makes_no_second_after_its_end():
    grouping = Grouping()
    runs, job = join(grouping, [CONSOLE, TABLE, EVENTS], ("/csv", "/tb"))
    assert (tags(runs), job.open_runs) == ({"/tb": {"loss", "accuracy", BAR}}, ("/tb",))

    runs, _ = grouping.join([LogsReport((TABLE, EVENTS))], (), {}, {})
    assert tags(runs) == {"/tb": {"loss"}}


def test_a_job_that_only_prints_has_its_steps_and_checkpoints_under_its_own_key():
    checkpoint = Checkpoint(1, "/model.pt", 9)
    (run,), job = join(Grouping(), [CONSOLE], saved=Saved((checkpoint,)))
    assert (run.path, run.key, run.checkpoints, job.has_steps) == ("", "job", (checkpoint,), True)


def test_an_evaluators_console_does_not_pass_for_its_trainers_progress():
    events = log("/tb/validation/events.out.tfevents.1.a", "/tb", "events", "validation/loss")
    runs, job = join(Grouping(), [events, CONSOLE], ("/tb",))
    assert (tags(runs), job.has_steps) == ({"/tb": {"validation/loss"}}, False)


def test_a_closed_run_is_open_again_once_the_console_goes_on():
    grouping = Grouping()
    jobs = [join(grouping, [EVENTS, CONSOLE], closed_runs=("/tb",))[1] for _ in range(REOPENING_TICKS)]
    assert [(job.open_runs, job.closed_runs) for job in jobs[-2:]] == [((), ("/tb",)), (("/tb",), ())]


def test_a_log_that_cannot_be_read_is_not_taken_for_a_silent_one():
    late = Missing("its mount hangs")
    (run,), _ = join(Grouping(), [EVENTS._replace(series=()), CONSOLE._replace(series=late)], ("/tb",))
    assert run.series == late


def test_of_two_containers_with_one_path_the_first_keeps_it():
    names = RunNames()
    held = [names.of(f"/proc/{pid}/root/logs", "/logs", 0) for pid in (1, 2, 1)]
    assert [name.text for name in held] == ["/logs", "/proc/2/root/logs", "/logs"]
