"""What reaches a terminal or a pipe: users' text as it is, in columns that line up."""

import contextlib
import io
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from rich.cells import cell_len

from tests.support.accounts import account, store
from tests.support.commands import tfwatchd
from tests.support.logs import CHINESE, LONG
from tests.support.rig import TFWATCHD, get, patched
from tests.support.screens import drawn
from tests.support.story import Story
from tfwatchd.cli import output
from tfwatchd.cli.main import main
from tfwatchd.core.snapshot import Outputs
from tfwatchd.views import status
from tfwatchd.views.screen import Seen

NAMES = {
    "[red]x[/]": "[red]x[/]",
    "[/unopened]\\[b]": "[/unopened]\\[b]",
    ":smile:": ":smile:",
    "http://a.example 12 True": "http://a.example 12 True",
    "a\x1b[2J\r\t\x9b\u202eb": "a\\x1b[2J\\r\\t\\x9b\\u202eb",
}
STYLE = re.compile(r"\x1b\[[\d;]*m")
WITHOUT_RICH = patched("sys.modules['rich'] = None")


class Tty(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def a_narrow_colour_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.delenv("NO_COLOR", raising=False)


def report_on_a_terminal(folder):
    with contextlib.redirect_stdout(Tty()) as terminal:
        assert main(["report", "--state-dir", str(folder)]) == 0
    return terminal.getvalue()


def seen_with(*names):
    """A stalled job for each name, with that name wherever a user's text can be."""
    document = status.document(Story().trains(2).rests(1).snapshot, (), Outputs())
    [row] = document["rows"]
    document["rows"] = [row | {"name": name, "state": f"in {name}"} for name in names]
    document["alerts"][0] |= {"evidence": names[0], "advice": names[0]}
    document |= {"hostname": names[0], "problems": [names[0]]}
    return Seen(document, {row["key"]: [6.0, 0.0]}, {"steps_per_second": [6.0, None, 0.0]})


@pytest.mark.parametrize(("name", "shown"), NAMES.items())
def test_a_name_stays_text_in_a_table(tmp_path, name, shown):
    store(tmp_path, [account(1, name, name, deadlock=1)])
    row = report_on_a_terminal(tmp_path).splitlines()[-1]
    assert row.endswith(f"{shown}  {shown} (/data/runs/trial-1)")
    assert row.isprintable()


@pytest.mark.parametrize(("name", "shown"), NAMES.items())
def test_a_name_stays_text_in_top(name, shown):
    screen = "".join(drawn(seen_with(name), columns=160, note=name))
    # The host, a problem, the row's name and state, the four lines below the list, and the note.
    assert screen.count(shown) == 9
    assert screen.isprintable()


def test_a_pipe_gets_whole_lines_and_no_colour(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    store(tmp_path, [account(1, LONG, deadlock=1)])
    _, out, _ = tfwatchd("report", "--state-dir", tmp_path)
    assert out.endswith(f"  {LONG} (/data/runs/trial-1)\n")
    assert "\x1b" not in out
    assert " \n" not in out


def test_no_color_takes_every_style_and_nothing_else(tmp_path, monkeypatch):
    store(tmp_path, [account(1, deadlock=1)])
    styled = report_on_a_terminal(tmp_path)
    monkeypatch.setenv("NO_COLOR", "1")
    assert report_on_a_terminal(tmp_path) == STYLE.sub("", styled) != styled


def test_wide_and_escaped_characters_line_up_in_a_table(tmp_path):
    users = ["ada", CHINESE, "e\u0301\U0001f680", "a\tb"]
    store(tmp_path, [replace(account(1, user=user), id=user) for user in users])
    rows = tfwatchd("report", "--state-dir", tmp_path)[1].splitlines()[-len(users) :]
    assert len({cell_len(row.partition("train.py")[0]) for row in rows}) == 1


@pytest.mark.parametrize(("columns", "rows"), [(60, 16), (80, 24), (160, 50)])
def test_top_fills_the_window_and_wide_characters_line_up(columns, rows):
    screen = drawn(seen_with(LONG + "/last", CHINESE * 5, "x" + CHINESE * 5, "short"), columns, rows)
    assert [cell_len(line) for line in screen] == [columns] * rows
    listed = [line for line in screen if " 720 " in line]
    assert len(listed) == 4
    assert len({cell_len(line.partition(" 720 ")[0]) for line in listed}) == 1
    assert "/last " in listed[0]
    assert screen[-1].rstrip().endswith("q quit")


def test_a_reader_that_leaves_early_is_no_failure(tmp_path):
    store(tmp_path, [account(1)])
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [TFWATCHD, "report", "--state-dir", tmp_path]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(("stream", "delay", "shows"), [(Tty, 0, True), (Tty, 3600, False), (io.StringIO, 0, False)])
def test_the_progress_bar_shows_only_on_a_terminal_and_after_a_moment(monkeypatch, stream, delay, shows):
    monkeypatch.setattr(output, "PROGRESS_AFTER_SECONDS", delay)
    with contextlib.redirect_stderr(stream()) as errors, output.progress(4 << 20) as advance:
        advance(1 << 20)
    assert "25% of 4.0 MiB" in errors.getvalue() if shows else not errors.getvalue()


def test_neither_the_daemon_nor_exec_loads_rich():
    modules = "tfwatchd.cli.main, tfwatchd.cli.run, tfwatchd.cli.exec, tfwatchd.daemon.loop, tfwatchd.wrapper.watcher"
    code = f"import sys, {modules}; print('rich' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"False\n"


def test_the_daemon_answers_in_plain_text_without_rich(rig):
    rig.start_daemon(program=WITHOUT_RICH)
    assert "No job is running now." in get(f"{rig.url}/", Accept="text/plain").decode()


def test_exec_prints_an_alert_without_rich(rig):
    job = [sys.executable, "-c", "print('step 1 loss 0.5'); raise ValueError('planted')"]
    assert rig.spawn("exec", [*WITHOUT_RICH, "exec", "--", *job]).wait(60) == 1
    assert "tfwatchd: TrainingDied: " in rig.output("exec")


def test_status_asks_a_daemon_without_importing_the_rules_or_the_sources():
    code = "import sys, tfwatchd.cli.status; print(*{'tfwatchd.core.judge.case', 'psutil'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
