"""`tfwatchd report` on stored accounts."""

import csv
import io
import json
from dataclasses import asdict, replace

import pytest

from tests.core.test_accounts import Accounted
from tests.support.accounts import account, store
from tests.support.logs import MARKUP
from tfwatchd.cli.main import main
from tfwatchd.core import causes
from tfwatchd.core.accounts.account import Account, Outcome, Share
from tfwatchd.core.accounts.timeline import Timeline, Use
from tfwatchd.core.frame import Reason
from tfwatchd.notify import notice
from tfwatchd.store import codec, database
from tfwatchd.views import totals, totals_text
from tfwatchd.views.text import plain

FORMULA = '=HYPERLINK("x");@SUM(1)'


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TFWATCHD_GPU_HOUR_PRICE", "2.5")
    accounts = [account(1, deadlock=1), account(2, FORMULA, "bob", slow_storage=4), account(3, MARKUP, deadlock=2)]
    store(tmp_path, [*accounts, account(4, days_ago=9, idle=9)])

    def run(*flags, status=0):
        assert main(["report", "--state-dir", str(tmp_path), *map(str, flags)]) == status
        return "".join(capsys.readouterr())

    return run


def test_the_answer_comes_first_with_its_cost_and_the_change_that_saves_most(report):
    first, _, best, *table = report().splitlines()
    assert (
        first == "In the last 7 days, 3 jobs held 30 GPU-hours (cost 75.00) and lost 7.0 GPU-hours (cost 17.50),"
        " which is 23%."
    )
    assert "slow storage, in 1 job. Copy the data to a local SSD" in best
    assert [line.split()[:2] for line in table[2:]] == [["4.0", "10.00"], ["2.0", "5.00"], ["1.0", "2.50"]]
    assert "\x1b" not in "".join(table)


def test_json_has_every_job_of_the_period_and_the_totals_worst_first(report):
    found = json.loads(report("--json", "--since", "2w"))
    assert [job["lost_gpu_seconds"] for job in found["jobs"]][:2] == [{"idle": 32400}, {"slow_storage": 14400}]
    assert found["jobs"][0].keys() >= {"name", "run", "user", "started", "ended", "outcome", "gpu_seconds"}
    assert [(each["user"], each["lost_gpu_seconds"] / 3600) for each in found["users"]] == [("ada", 12), ("bob", 4)]
    assert json.loads(report("--json", "--since", "1h"))["jobs"] == []


def test_csv_cells_stay_text(report):
    assert next(csv.DictReader(io.StringIO(report("--csv"))))["name"] == """'=HYPERLINK("x");'@SUM(1)"""
    assert report("--csv", "--by", "cause").splitlines()[1:] == [
        "slow_storage,1,36000.0,14400.0,10.0,36000.0,14400.0",
        "deadlock,2,72000.0,10800.0,7.5,72000.0,10800.0",
    ]


def test_bad_input_is_one_line(report):
    assert report("--since", "monday", status=2).startswith("tfwatchd: --since: expected a time")


def test_only_the_newest_accounts_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "MAX_ACCOUNTS", 3)
    store(tmp_path, [account(number, days_ago=number) for number in range(6)])
    assert [json.loads(each)["pid"] for each in database.accounts(str(tmp_path), 0)] == [0, 1, 2]


def of_the_last(hours, *bodies):
    now = max(json.loads(body)["seen"] for body in bodies)
    return totals.with_jobs(*totals.of(bodies, now - 3600 * hours, now, "job", 0, 20))


def five_days(hang_day):
    """With two GPUs. It evaluates twice an hour, hangs for the first half of one day, and is stored each night."""
    job = Account("id", "train.py", "", "ada", 1, started=0, seen=5 * 86400, step=9)
    for day in range(5):
        timeline = Timeline(job)
        for hour in range(24):
            if day == hang_day and hour < 12:
                timeline.add(Use(Share.STALLED, "deadlock"), 3600, 2)
                continue
            for use, seconds in 2 * [(Use(Share.TRAINING), 1500), (Use(Share.OTHER_WORK), 300)]:
                timeline.add(use, seconds, 2)
        job = codec.decode(Account, codec.encode(timeline.fill(job)))
    return job


@pytest.mark.parametrize(("hang_day", "hours", "lost_hours"), [(1, 24, 0), (4, 24, 12), (4, 18, 6), (1, 120, 12)])
def test_a_period_counts_only_its_own_share_of_a_job(hang_day, hours, lost_hours):
    job = five_days(hang_day)
    found = of_the_last(hours, codec.encode(job))
    expected = {"jobs": 1, "seconds": 3600 * hours, "lost_seconds": 3600 * lost_hours}
    expected |= {"gpu_seconds": 7200 * hours, "lost_gpu_seconds": 7200 * lost_hours}
    assert found["total"] == pytest.approx(expected, abs=1)
    assert found["jobs"][0]["gpu_seconds"] == found["total"]["gpu_seconds"]
    assert len(job.parts) < 60


def test_the_digest_of_a_command_is_neither_served_nor_sent():
    job = replace(account(1), command_digest="5ec2e7ed")
    assert "5ec2e7ed" not in json.dumps(totals_text.for_a_page(of_the_last(24, codec.encode(job))))
    assert "5ec2e7ed" not in codec.encode(notice.of_account(job, "host", "", "", ""))


def as_format_2(job):
    later = ("lost_seconds", "parts", "command_digest", "restarter_key")
    return json.dumps({name: value for name, value in asdict(job).items() if name not in later})


def test_an_account_of_format_2_is_spread_evenly_and_can_be_carried_on():
    body = as_format_2(five_days(hang_day=1))
    total = of_the_last(24, body)["total"]
    assert (total["gpu_seconds"], total["lost_gpu_seconds"], total["lost_seconds"]) == (172800, 17280, 8640)
    timeline = Timeline(job := codec.decode(Account, body))
    timeline.add(Use(Share.STALLED, "deadlock"), 3600, 2)
    assert timeline.fill(job).lost_seconds == {"deadlock": 13 * 3600}


def test_a_rest_that_format_2_called_idle_is_no_loss_without_a_gpu():
    job = replace(account(1), gpu_seconds=0, gpu_seconds_by_share={}, seconds_by_share={"idle": 60, "stalled": 30})
    assert of_the_last(24, as_format_2(job))["jobs"][0]["lost_seconds"] == {"stalled": 30}


def test_a_hung_job_with_no_gpu_shows_its_loss_in_hours_and_gets_the_advice_for_hangs():
    (hung,) = Accounted(gpu=None).trains(minutes=3).rests(minutes=3).exits(9).ended
    first, best, _, headings, row = plain(totals_text.lines(of_the_last(24, codec.encode(hung)))).splitlines()
    assert "1 job with no GPU ran for 0.099 hours and lost 0.049 hours, which is 50%." in first
    assert best.startswith("The largest loss is 0.049 hours: a deadlock, in 1 job. Run these jobs with tfwatchd exec")
    assert ("GPU" in headings, row.split()[:5]) == (False, ["0.049", "0.099", "50%", "a", "deadlock"])


def test_each_cause_of_lost_time_has_words(tmp_path, capsys):
    store(tmp_path, [account(1, **dict.fromkeys({*causes.NAMES} - {"oom_kill"}, 0.1))])
    assert main(["report", "--state-dir", str(tmp_path), "--by", "cause"]) == 0
    assert "_" not in capsys.readouterr().out


def test_a_job_with_no_gpu_has_no_gpu_figures_and_each_ending_is_in_words():
    died = replace(account(1, deadlock=1), outcome=Outcome.DIED, reason=Reason.GPU_OOM)
    no_gpu = replace(account(2, diverged=5), gpu_seconds=0, gpu_seconds_by_share={}, lost_gpu_seconds={})
    found = of_the_last(24, *map(codec.encode, (died, replace(no_gpu, outcome=Outcome.DIVERGED))))
    _, *rows = totals_text.for_a_page(found)["tables"]["job"]
    assert [row[:7] for row in rows] == [
        ["1.0", "10", "1.0", "10", "10%", "a deadlock", "died: out of GPU memory"],
        ["-", "-", "5.0", "10", "50%", "diverged", "ended with a NaN loss"],
    ]
