"""What the page and the HTML report show in a real browser, from made-up frames and logs."""

import json
import math
import time
import urllib.request
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support import browser
from tests.support.accounts import account, store
from tests.support.browser import lines, shows, update
from tests.support.records import append, scalars
from tests.support.staged import Staged
from tests.support.story import RUN
from tfwatchd.cli.main import main
from tfwatchd.core.incidents import Alert
from tfwatchd.core.silences import Silence
from tfwatchd.daemon import routes
from tfwatchd.store import codec
from tfwatchd.store.database import Record
from tfwatchd.views import incidents
from tfwatchd.views.history import History

START = 1.8e9  # 08:00 UTC, in January
JOB = f"#job={RUN}"


@pytest.fixture(scope="module")
def shared_page(chromium):
    with browser.page(within=chromium, timezone_id="Asia/Kolkata", locale="en-US") as page:
        page.set_default_timeout(15_000)
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.errors.clear()
    yield shared_page
    shared_page.goto("about:blank")
    shared_page.unroute_all(behavior="ignoreErrors")
    assert [each for each in shared_page.errors if "Failed to load resource" not in each] == []


@pytest.fixture
def stage(tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "STALE_SECONDS", math.inf)  # a story has a clock of its own
    made = []
    yield lambda **scene: made.append(Staged(tmp_path, **scene)) or made[0]
    made[0].close()


def test_it_follows_a_job_from_healthy_through_starved_to_recovered(stage, page):
    story = stage(queue=0.9).trains(2).stored()
    page.goto(story.url)
    shows(page, "training, 6", ".rows a.fine")
    page.locator(".rows a").first.focus()
    story.trains(1, rate=6.5)
    update(page)
    shows(page, "6.5 steps/s", ".rows a")
    page.keyboard.press("Enter")  # the focus has outlasted the update
    for title in ("Steps per second", "Queue fill", "GPU busy", "Swap-in"):
        shows(page, title, ".charts")

    story.crawls(0.15, minutes=2, queue=0, loader_cores=1).stored()
    update(page)
    shows(page, "is waiting for input because its preprocessing cannot keep up", ".warning .sentence")
    shows(page, "InputStarved is firing, and resolves when", ".judged p")
    shows(page, "queue", ".judged li")
    page.locator(".shade.warning").first.wait_for()
    assert page.title().startswith("(1) ")
    page.locator(".charts").focus()
    page.keyboard.press("ArrowLeft")
    page.locator(".cursor").wait_for(state="attached")

    story.trains(2).stored()
    update(page)
    shows(page, "training", ".fine .sentence")
    page.keyboard.press("Escape")
    shows(page, "InputStarved", ".incident.ended")
    page.goto(f"{story.url}?linked#incident={story.told[0].incident.id}")
    shows(page, "resolved after")
    shows(page, "GPU 0 fell from", "dd")
    page.locator(".shade.warning").first.wait_for()
    assert page.errors == []


def test_an_incidents_text_does_not_wait_for_its_charts_and_says_that_it_is_resolved(stage, page):
    story = stage().trains(2).rests(1).trains(2).stored()
    story.routes.history, held = History(), []  # as after a restart of the daemon
    page.route("**/timeline?*", lambda route, _: held.append(route))
    page.goto(story.url)
    shows(page, "resolved after", ".incident .when")
    page.goto(f"{story.url}?linked#incident={story.told[0].incident.id}")
    shows(page, "resolved after")
    shows(page, "Loading the charts")
    story.trains(seconds=3)
    with page.expect_response("**/status?*"):
        update(page)
    assert (len(held), page.locator("#offline").is_hidden()) == (1, True)

    held[0].continue_()
    shows(page, "TrainingStalled", ".legend")
    assert {height for _, height in lines(page, "Steps per second")[0]} >= {0}


def test_one_jobs_part_of_a_recording_gives_the_timeline_of_the_whole(stage):
    story, snapshots = stage(others=2, queue=0.9), []
    for act in [story.trains] * 65 + [story.rests] * 15 + [story.trains] * 15:
        snapshots.append(act(seconds=3).snapshot)
    incident = story.stored().told[-1].incident
    with urllib.request.urlopen(f"{story.url}api/v1/incidents?id={incident.id}") as reply:
        timeline = json.load(reply)["incidents"][0]["timeline"]
    assert len(timeline) > 80
    assert timeline == incidents.moments(incident, snapshots)[: len(timeline)]


def test_a_job_keeps_its_incidents_however_many_newer_ones_the_host_has(stage, page):
    story = stage().trains(2).rests(1).trains(2).stored()
    own = story.told[-1].incident
    for number in range(30):
        finding = replace(own.finding, run=f"{RUN}-b", subject="7-0")
        other = replace(own, id=f"f{number:02}", finding=finding, latest=finding)
        story.journal.writer.put("incidents", other.id, (False, codec.encode(Record(other))))
    page.goto(story.stored().url + JOB)
    shows(page, "TrainingStalled", ".legend")
    assert page.locator(".rows a").count() == 1


def test_a_hung_job_has_no_rate_from_its_last_step_and_no_new_loss_or_queue(stage, page):
    page.goto(stage(queue=0.9).trains(2).rests(1).stored().url + JOB)
    (rate,), (loss,), (queue,) = (lines(page, each) for each in ("Steps per second", "Loss", "Queue fill"))
    last_step = (120 - 3) / (180 - 3)
    assert max(x for x, height in rate if height) == pytest.approx(last_step, abs=0.02)
    assert (loss[-1][0], queue[-1][0]) == pytest.approx((last_step, last_step), abs=0.02)
    assert "Times are in UTC+05:30." in page.locator(".legend").inner_text()


def test_a_crash_has_a_mark_and_no_line_crosses_the_time_after_it_or_a_nan(stage, page):
    story = stage().trains(1).trains(seconds=6, loss=math.nan).trains(1).exits(1 << 8).rests(1).stored()
    assert story.told[-1].alert is Alert.DIED
    page.goto(story.url + JOB)
    shows(page, "TrainingDied", ".legend")
    assert page.locator(".mark").count() == page.locator(".trace").count()
    assert page.locator(".not-finite").count() == 1
    story.restarts(700).trains(1)
    page.reload()
    assert [len(lines(page, each)) for each in ("CPU cores", "Loss")] == [2, 3]


def test_a_job_that_is_opened_before_its_log_is_found_stays_open(stage, page):
    story = stage().trains(seconds=30, logs=False)
    page.goto(story.url)
    page.locator(".rows a").first.click()
    shows(page, "pid 100", "[data-key=job]")
    story.trains(seconds=30)
    update(page)
    shows(page, RUN, "[data-key=job]")
    assert page.url.endswith("#job=%2Fruns%2Fresnet")


@pytest.mark.parametrize("how", ["browser", "escape"])
def test_going_back_keeps_the_scroll_and_the_focus(stage, page, how):
    page.goto(stage(others=40).trains(seconds=9).url)
    row = page.locator(".rows a", has_text="resnet-030")
    row.scroll_into_view_if_needed()
    scroll = page.evaluate("scrollY")
    row.click()
    shows(page, "resnet-030", "h2:focus")
    page.go_back() if how == "browser" else page.keyboard.press("Escape")
    shows(page, "resnet-030", "a:focus")
    assert page.evaluate("scrollY") == scroll > 0


def test_each_error_says_what_happened(stage, page, monkeypatch):
    story = stage().trains(seconds=9)
    page.goto(story.url)
    shows(page, "1 job")
    monkeypatch.setattr(routes, "STALE_SECONDS", -math.inf)
    update(page)
    shows(page, "it has stopped taking readings. What you see is from 13:30:09", "#offline")
    monkeypatch.setattr(routes, "STALE_SECONDS", math.inf)
    for status, body, text in [
        (429, "", "too many requests"),
        (503, "starting\n", "The daemon is starting."),
        (401, "", "needs a user name and a password"),
        (500, "<b>oh</b>", "failed with status 500: <b>oh</b>"),
        (200, "<html>", "not from tfwatchd"),
        (200, "{}", "This page has an error"),
    ]:
        page.route("**/status?*", lambda route, _, status=status, body=body: route.fulfill(status=status, body=body))
        update(page)
        shows(page, text, "#offline")
    page.unroute_all()
    page.route("**/history?*", lambda route: route.fulfill(status=429))
    update(page)
    page.locator(".rows a").first.click()
    shows(page, "Cannot load the charts. The daemon gets too many requests")
    page.locator("#offline").wait_for(state="hidden")


def test_the_header_leads_to_the_report_for_each_period(stage, page):
    page.goto(stage().trains(2).url)
    for name, since in (("Where GPU time went", "7d"), ("Last 24 hours", "24h"), ("Last 30 days", "30d")):
        with page.expect_response(f"**/report?*&since={since}") as asked:
            page.get_by_role("link", name=name).click()
        shows(page, asked.value.json()["sentences"][0], ".sentence")
    assert page.locator("[aria-current]").inner_text() == "Last 30 days"


@pytest.mark.parametrize("is_a_file", [False, True])
def test_the_report_reaches_every_job(stage, page, tmp_path, is_a_file):
    story = stage().trains(1)
    folder = store(Path(story.journal.writer.folder), [account(at, deadlock=9 - at / 20) for at in range(130)])
    assert main(["report", "--state-dir", str(folder), "--html", str(tmp_path / "week.html")]) == 0
    page.goto((tmp_path / "week.html").as_uri() if is_a_file else f"{story.url}#report=7d")
    shows(page, "trial-99)", "td")
    page.get_by_role("link", name="Next").click()
    shows(page, "trial-129)", "td")
    assert page.locator("td", has_text="trial-").count() == 30


def test_silences_and_actions_are_shown_as_text(stage, page, monkeypatch):
    story = stage().trains(2).rests(1).stored()
    silence = Silence("<b>resnet", "100-0", 100, RUN, "", "ada", story.snapshot.frame.wall_time + 3600)
    monkeypatch.setattr(story.journal.silences, "active", lambda: (silence,))
    story.journal.note_action(story.told[0].incident.id, "ran <b>requeue")
    page.goto(story.stored().url)
    shows(page, "ada silenced the alerts of <b>resnet until Jan 15, 14:33")
    page.locator(".rows a", has_text="silenced for 60 min").click()
    shows(page, "ran <b>requeue", "dd")
    shows(page, "not sent to anyone", "dd")


def report(page, folder, *points):
    append(folder / "run", *(scalars(step, START + at, loss=loss) for step, at, loss in points))
    assert main(["inspect", str(folder / "run"), "--html", str(folder / "report.html")]) == 0
    page.goto((folder / "report.html").as_uri())


def test_the_area_under_a_reports_rate_is_the_steps_that_were_made(tmp_path, page):
    """Short bursts with long waits between them: slopes from one rate to the next would draw many times more."""
    report(page, tmp_path, *((10 * each, 20 * (each // 2) + each % 2, 1.0) for each in range(21)))
    (line,) = lines(page, "Steps per second")
    area = sum((x2 - x1) * (y1 + y2) / 2 for (x1, y1), (x2, y2) in pairwise(line))
    assert area * 200 * 10 == pytest.approx(200, rel=0.03)  # the seconds across, and the rate at the top


def test_a_reports_loss_does_not_cross_a_nan_or_a_gap_and_its_times_are_those_of_its_text(tmp_path, page, monkeypatch):
    points = [(step, step + 600 * (step > 200), math.nan if step == 100 else 1.0) for step in range(300)]
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "EST5")
        time.tzset()
        report(page, tmp_path, *points)
    time.tzset()
    assert len(lines(page, "Loss")) == 3
    assert page.locator(".legend span").all_inner_texts() == [
        *("No step logged", "loss is first NaN", "Times are in EST (UTC-05:00)."),
    ]
    assert "03:03:20" in page.locator(".facts").inner_text()
    assert "03:10" in page.locator(".charts text").all_text_contents()
