"""What the lists of jobs show: the figures of those that run, those that have ended, and a sweep's trials."""

import pytest

from tests.support.printing import Printing
from tests.support.screens import drawn
from tests.support.story import RUN, Story
from tfwatchd.core.accounts.account import Account, Outcome
from tfwatchd.core.accounts.ledger import Ledger
from tfwatchd.core.frame import Output, Reason
from tfwatchd.core.snapshot import Outputs
from tfwatchd.views import status, terminal
from tfwatchd.views.history import History
from tfwatchd.views.screen import Seen


class Listed:
    """Keeps the accounts and the charts, as the daemon does."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.ledger, self.history = Ledger(), History()

    def _step(self, frame):
        state, snapshot, transitions = super()._step(frame)
        self.ledger.add(snapshot, 60)
        self.history.add(snapshot)
        return state, snapshot, transitions

    def status(self, hours_later=0):
        ended = self.ledger.lately_ended(self.snapshot.frame.wall_time + 3600 * hours_later)
        return status.document(self.snapshot, (), Outputs(ended=ended))


class Prints(Listed, Printing):
    def __init__(self, steps=1000, nan_from=1001, **options):
        lines = (f"step {step}/1000 loss {1.84 if step < nan_from else 'nan'}\n" for step in range(1, steps + 1))
        super().__init__([(at / 5, line.encode()) for at, line in enumerate(lines)], **options)


class Logs(Listed, Story):
    pass


def rows(document):
    table = terminal.render(document).partition("STATE\n")[2].partition("\n\n")[0]
    return [" ".join(line.split()) for line in table.splitlines()]


def test_a_job_that_only_prints_has_its_figures_in_the_runs_the_table_and_top():
    document = Prints(300).trains(1).status()
    [run] = document["runs"]
    assert (run["run"], run["job_key"], run["step"], run["total_steps"]) == ("", "100-0", 300, 1000)
    [row] = rows(document)
    assert row == "train.py in sft 300 / 1,000 1.84 2 min - 100 1.0 #0 training, 5.0 steps/s"
    assert "gpu-07: No problem found. 1 job is running.\n" in terminal.render(document)
    for columns in (60, 80, 160):
        assert "train.py in sft 300 / 1,000 1.84 2 min" in " ".join(drawn(Seen(document, {}, {}), columns)[3].split())


def test_a_dead_job_keeps_its_row_with_its_alert_and_its_charts():
    story = Prints(300).trains(1).exits(256, reason=Reason.GPU_OOM)
    document = story.status()
    assert rows(document) == ["train.py in sft 300 / 1,000 1.84 - - 100 - - died 3 s ago: out of GPU memory"]
    [verdict], [alert] = document["verdicts"], document["alerts"]
    assert (verdict["state"], verdict["level"], verdict["incidents"]) == ("died", "critical", [alert["id"]])
    assert [(run["state"], run["step"], run["seconds_left"]) for run in document["runs"]] == [("died", 300, None)]
    assert verdict["sentence"] == "Died 3 s ago: out of GPU memory."
    assert story.history.times(verdict["key"])


def test_an_ended_job_is_listed_for_a_day():
    story = Prints().trains(seconds=201).exits(0)
    assert [verdict["sentence"] for verdict in story.status(23.9)["verdicts"]] == ["Finished 3 s ago."]
    assert story.status(24.1)["verdicts"] == story.status(24.1)["runs"] == []


def test_a_job_that_ended_in_nan_is_not_called_finished():
    document = Prints(nan_from=300).trains(seconds=201).exits(0).status()
    [row] = rows(document)
    assert row == "train.py in sft 1,000 / 1,000 NaN - - 100 - - ended 3 s ago with a NaN loss, from step 300"
    assert (document["verdicts"][0]["state"], document["runs"][0]["loss"]) == ("ended", "NaN")


def test_a_run_has_one_row_when_its_job_ends_and_keeps_it_when_its_log_is_no_longer_followed():
    story = Logs().trains(1).exits(0)
    expected = [f"python 360 0.5 - - 100 - - finished {seconds} s ago [{RUN}]" for seconds in (3, 9)]
    assert rows(story.status()) == expected[:1]
    assert f"python  {RUN} " in "".join(drawn(Seen(story.status(), {}, {})))
    assert rows(story.rests(seconds=6, deleted=True).status()) == expected[1:]


def test_a_job_that_resumes_a_run_has_its_path_and_the_dead_one_a_row_of_its_own():
    document = Logs().trains(1).exits(256).restarts(300).trains(1).status()
    assert [(run["run"], run["state"]) for run in document["runs"]] == [("", "died"), (RUN, "running")]


def titles(*places):
    ended = [
        Account(f"boot-{pid}", "train.py in sweep", run, "ada", pid, 0, 9, 9, Outcome.FINISHED, log_name=log_name)
        for pid, (run, log_name) in enumerate(places)
    ]
    document = status.document(Story(logs=False, linked=False).trains(seconds=3).snapshot, (), Outputs(ended=ended))
    by_pid = sorted(document["verdicts"], key=lambda verdict: verdict["pid"])
    return [verdict["title"].removeprefix("train.py in sweep") for verdict in by_pid]


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([("/out/lr=1/tb", "")], [""]),
        ([("/out/lr=1/tb", ""), ("/out/lr=2/tb", "")], [" (lr=1)", " (lr=2)"]),
        ([("", "logs/lr=1"), ("", "logs/lr=2")], [" (lr=1)", " (lr=2)"]),
        ([("/out/a", "a/train"), ("/out/b", "b/train")], [" (a)", " (b)"]),
        ([("/o/a/0", ""), ("/o/a/1", ""), ("/o/b/0", "")], [" (a, 0)", " (a, 1)", " (b, 0)"]),
        ([("", "logs/a"), ("", "logs/a"), ("", "logs/b")], [" (a, pid 0)", " (a, pid 1)", " (b)"]),
        ([("", ""), ("", "")], [" (pid 0)", " (pid 1)"]),
    ],
)
def test_trials_are_named_by_what_differs(places, expected):
    assert titles(*places) == expected


def test_only_the_end_of_a_logs_path_is_kept_and_it_stays_text():
    outputs = (Output("/proc/7/fd/3", 1, 0), Output("/home/ada/private/logs/lr=0.1\x1b.log", 2, 0))
    story = Prints(job_fields=(("outputs", outputs),)).trains(seconds=9)
    assert [account.log_name for account in story.ledger.running] == ["logs/lr=0.1\\x1b"]


@pytest.mark.parametrize(("swap_bytes", "is_charted"), [(0, False), (1 << 30, True)])
def test_top_charts_swap_only_on_a_host_that_has_some(swap_bytes, is_charted):
    story = Logs().trains(seconds=15)
    document = story.status()
    document["host"]["swap_total_bytes"] = swap_bytes
    assert ("swap-in" in "".join(drawn(Seen(document, {}, story.history.of(RUN))))) == is_charted
