"""`tfwatchd report` on stored accounts."""

import csv
import io
import json

import pytest

from tests.support.accounts import account, store
from tests.support.logs import MARKUP
from tfwatchd.cli.main import main
from tfwatchd.store import database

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
    assert "slow_storage, in 1 job. Copy the data to a local SSD" in best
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
        "slow_storage,1,36000.0,14400.0,10.0",
        "deadlock,2,72000.0,10800.0,7.5",
    ]


def test_bad_input_is_one_line(report):
    assert report("--since", "monday", status=2).startswith("tfwatchd: --since: expected a time")


def test_only_the_newest_accounts_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "MAX_ACCOUNTS", 3)
    store(tmp_path, [account(number, days_ago=number) for number in range(6)])
    assert [json.loads(each)["pid"] for each in database.accounts(str(tmp_path), 0)] == [0, 1, 2]
