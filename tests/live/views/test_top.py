"""`top` and `status` in a real terminal, which is tmux."""

import re
import shlex
import subprocess

from rich.cells import cell_len

from tests.support.logs import CHINESE, INSTANT, crowd
from tests.support.rig import BRISK, TFWATCHD, free_port
from tests.support.waiting import wait_for


class Terminal:
    def __init__(self, rig, *arguments, columns=80, rows=24):
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", rig.folder / f"tmux{id(self):x}"]
        command = (
            f"{shlex.join(map(str, [TFWATCHD, *arguments]))}; echo exit $? $(stty -a | grep -o '.icanon'); sleep 600"
        )
        size, environment = ["-x", str(columns), "-y", str(rows)], rig.environment | {"LC_ALL": "C.UTF-8"}
        subprocess.run([*self._tmux, "new-session", "-d", *size, command], env=environment, check=True)
        rig.on_close(self.tmux, "kill-server")

    def tmux(self, *arguments):
        return subprocess.check_output([*self._tmux, *arguments], encoding="utf-8")

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def shows(self, text, seconds=60):
        wait_for(lambda: text in self.screen(), seconds, self.screen)
        return self.screen()


def test_200_runs_fit_80_by_24_and_keys_and_resizing_work(rig):
    crowd(rig, 200)
    rig.start_daemon(INSTANT.format("").replace("0.05", "1", 1))
    terminal = Terminal(rig, "top", "--listen", rig.address, "--interval", "0.5")
    terminal.shows("1 job needs attention. 200 jobs are running")
    screen = terminal.shows("Has diverged: loss is NaN.")  # the row needs attention before its alert fires
    assert "<b>\\x1b[31m&amp;" in screen
    assert screen.splitlines()[-1].endswith("q quit")

    terminal.tmux("send-keys", "End")
    rows = [line for line in terminal.shows("(200 of 200)").splitlines() if " 590 " in line]
    assert CHINESE in rows[-1]
    assert len({cell_len(row.partition(" 590 ")[0]) for row in rows}) == 1
    terminal.tmux("resize-window", "-x", "160", "-y", "50")
    wait_for(lambda: terminal.screen().count("training, ") > 30, explain=terminal.screen)

    rig.daemon.kill()
    terminal.shows("The daemon does not answer")
    terminal.tmux("send-keys", "q")
    assert terminal.shows("exit").strip().endswith("exit 0 icanon")


def test_with_no_daemon_it_watches_by_itself(driver, rig):
    (rig.folder / "tfwatchd.toml").write_text(f'logdirs = "logs"\nlisten = "127.0.0.1:{free_port()}"\n{BRISK}')
    terminal = Terminal(rig, "top", "--config", rig.folder / "tfwatchd.toml")
    assert "Running without a daemon" in terminal.shows("No job is running now")
    job = rig.start_trainer("bare_loop")
    # By step 200 its usual rate is known.
    wait_for(lambda: re.search(r"(?m)^> .* ([2-9]\d\d|\d,\d{3}) .* training", terminal.screen()), 60, terminal.screen)
    job.do(step="hang")
    terminal.shows("Makes no progress because all of its threads are waiting.")
    screen = terminal.shows("Where: the main process")
    assert "bare_loop.py in" in screen
    assert re.search("(?m)^GPU .*[\u2586-\u2588].*\u2581 +0%$", screen), screen
    terminal.tmux("send-keys", "C-c")


def test_status_has_colour_only_on_a_terminal_that_wants_it(rig):
    crowd(rig, 3)
    rig.start_daemon(INSTANT.format(""))
    rig.wait_for_alerts(1)
    arguments = ["status", "--listen", rig.address]
    assert b"\x1b" not in subprocess.check_output([TFWATCHD, *arguments])
    for no_colour in ("", "1"):
        rig.environment["NO_COLOR"] = no_colour
        terminal = Terminal(rig, *arguments, columns=200, rows=40)
        terminal.shows("exit 0")
        assert ("\x1b[" in terminal.screen("-e")) == (not no_colour)
