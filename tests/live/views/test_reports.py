"""The HTML files that `report` and `inspect` write, in a real browser."""

import re
import time
from dataclasses import replace

import pytest

from tests.support import browser
from tests.support.accounts import account, store
from tests.support.commands import tfwatchd
from tests.support.logs import MARKUP
from tests.views.test_inspect import bad_night
from tests.views.test_inspect_endings import KEY, TRACE
from tests.views.test_inspect_formats import SECRET, events, output, printed, write
from tests.views.test_report import five_days
from tfwatchd.core.accounts.account import Outcome
from tfwatchd.core.frame import Reason

PHONE = {"width": 360, "color_scheme": "dark"}


def test_the_page_to_send_round_needs_no_other_file(tmp_path, chromium):
    store(tmp_path, [account(1, deadlock=1), account(2, user="bob", slow_storage=4), account(3, MARKUP, deadlock=2)])
    assert tfwatchd("report", "--state-dir", tmp_path, "--html", tmp_path / "week.html")[0] == 0
    with browser.page(within=chromium) as page:
        page.goto((tmp_path / "week.html").as_uri())
        assert "lost 7.0 GPU-hours" in page.locator(".sentence").inner_text()
        assert (page.locator("table").count(), page.locator("img, b").count(), page.errors) == (3, 0, [])


def test_the_html_report_needs_no_other_file_and_names_stay_text(tmp_path, chromium):
    bad_night(tmp_path / f"{MARKUP}<" / "script>")
    status, out, errors = tfwatchd("inspect", tmp_path, "--html", tmp_path / "report.html")
    assert (status, "\x1b" in out + errors) == (0, False)
    with browser.page(within=chromium, offline=True) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("h2").inner_text().endswith("<b>\\x1b[31m&amp;</script>")
        assert [page.locator(each).count() for each in (".trace", ".shade", "img, b")] == [3, 9, 0]
        assert (page.errors, len(requests)) == ([], 1)


def test_the_page_draws_a_log_with_no_times_by_step(tmp_path, chromium):
    write(tmp_path, {"slurm-1.out": output, "slurm-2.out": printed})
    tfwatchd("inspect", tmp_path, "--html", report := tmp_path / "report.html")

    with browser.page(within=chromium, offline=True) as page:
        page.goto(report.as_uri())
        timed, untimed = (" ".join(each.locator("text").all_text_contents()) for each in page.locator(".charts").all())
        assert ("per second" in timed, "per second" in untimed, "step 2,000" in untimed) == (True, False, True)
        assert (page.errors, SECRET in report.read_text()) == ([], False)


def cells(page, name):
    """Of the row with that name, by their headings."""
    row = page.locator("tbody tr", has_text=name).locator("[data-heading]")
    return dict(row.evaluate_all("all => all.map(cell => [cell.dataset.heading, cell.innerText])"))


def fits(page):
    return page.evaluate(
        "[...document.querySelectorAll('td, p, svg')].every(each => each.getBoundingClientRect().right <= innerWidth)"
    )


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_a_day_counts_its_own_share_and_the_keyboard_reaches_each_of_200_jobs(tmp_path, chromium, screen):
    """A job has held two GPUs for five days, and hung for the first half of the last. One with no GPU has hung too."""
    now = time.time()
    long = replace(five_days(hang_day=4), name="long.py", started=now - 5 * 86400, seen=now)
    no_gpu = replace(account(0, "cpu.py", days_ago=0, network_wait=5), gpu_seconds=0, gpu_seconds_by_share={})
    no_gpu = replace(no_gpu, lost_gpu_seconds={}, outcome=Outcome.DIED, reason=Reason.HOST_OOM)
    store(tmp_path, [long, no_gpu, *(account(at, days_ago=0, slow_storage=1) for at in range(1, 199))])
    tfwatchd("report", "--state-dir", tmp_path, "--since", "24h", "--html", report := tmp_path / "day.html")

    with browser.page(within=chromium, **screen) as page:
        page.goto(report.as_uri())
        assert page.inner_text(".sentence").startswith("In the last 24 h, 199 jobs held 2,028 GPU-hours and lost 222")
        row = cells(page, "long.py")
        assert (row["HELD GPU-H"], row["LOST GPU-H"], row["MAIN LOSS"]) == ("48", "24", "a deadlock")
        seen = page.inner_text("main")

        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        browser.shows(page, "Page 2 of 2")
        assert page.evaluate("document.activeElement.innerText") == "Next"
        row = cells(page, "cpu.py")
        assert (row["LOST GPU-H"], row["LOST HOURS"], row["LOST"]) == ("-", "5.0", "50%")
        assert (row["MAIN LOSS"], row["OUTCOME"]) == ("waiting for the network", "died: out of host memory")
        seen += page.inner_text("main")
        assert sorted(map(int, re.findall(r"trial-(\d+)", seen))) == list(range(199))
        assert ("_" in seen, fits(page), page.errors) == (False, True, [])


def dated(last_step):
    """A step every 2 s, and nothing for 10 minutes after step 100."""
    times = ((step, time.gmtime(1.79e9 + 2 * step + 600 * (step > 100))) for step in range(1, last_step + 1))
    return "".join(f"{time.strftime('%F %T', at)} step {step}/500 loss {1 / step:.4f}\n" for step, at in times)


def is_green(sentence):
    red, green, blue = map(int, re.findall(r"\d+", sentence.evaluate("each => getComputedStyle(each).color")))
    return green > 30 + max(red, blue)


@pytest.mark.parametrize(
    ("others", "screen"), [({}, {}), ({"tb/events.out.tfevents.1": events}, PHONE)], ids=["alone", "beside events"]
)
def test_each_console_log_is_shown_with_its_true_start_and_end(tmp_path, chromium, others, screen):
    done = "".join(f"step {step}/50 loss 0.5\n" for step in range(1, 51))
    write(tmp_path, {"crash.log": dated(300) + TRACE + KEY, "hang.log": dated(90), "done.log": done, **others})
    tfwatchd("inspect", tmp_path, "--html", report := tmp_path / "report.html")

    with browser.page(within=chromium, **screen) as page:
        page.goto(report.as_uri())
        assert page.locator("tbody a").all_inner_texts() == ["crash.log", *["tb"] * len(others), "hang.log", "done.log"]
        assert cells(page, "hang.log") == {"STEP": "90 / 500", "LOSS": "0.0111", "ENDING": "not known"}
        crash, *_, hang, finished = page.locator("section[id]").all()
        assert [is_green(each.locator(".sentence")) for each in (crash, hang, finished)] == [False, False, True]
        assert "Died at step 300 of 500 (60%): KeyError in <module> (train.py:9)." in crash.inner_text()
        assert "Went from step 1 to 300 in 20 min, and lost 10 min of that." in crash.inner_text()
        assert "The log ends at step 90 of 500 (18%), and does not say why." in hang.inner_text()
        assert "Went from step 1 to 90 in 3 min." in hang.inner_text()
        assert "The log's times have no time zone" in hang.inner_text()
        assert "Times are in" not in hang.inner_text()

        # Of 1,198 s, the loss was measured in the first 198 and the last 398.
        titles = crash.locator("text.title").all_text_contents()[::2]
        drawn = crash.locator(".trace").nth(titles.index("Loss")).get_attribute("d").split("M")[1:]
        before, after = ([float(x) for x in re.findall(r"([\d.]+),", line)] for line in drawn)
        seconds = [1198 * (x - before[0]) / (after[-1] - before[0]) for x in (before[-1], after[0])]
        assert seconds == pytest.approx([198, 800], abs=5)

        page.get_by_role("link", name="done.log").press("Enter")
        assert page.locator(":target h2").inner_text().endswith("done.log")
        assert (fits(page), page.errors) == (True, [])
