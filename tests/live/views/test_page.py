"""The page in a real browser, beside one daemon and real jobs. The tests are one story, and run in its order."""

import re
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import browser, nvml
from tests.support.browser import lines, shows, update
from tests.support.logs import CHINESE, crowd
from tests.support.rig import REPOSITORY, Rig, patched

SETTINGS = """
interval = 0.5
group_seconds = 0
[thresholds]
stall_seconds = 5
recover_seconds = 1
not_finite_seconds = 1
"""
# The usual rate is learned at once, and later a slowdown can be watched for long before its alert.
LEARNING = SETTINGS + "slow_seconds = 4\nslow_ratio = 0.01"
PATIENT = SETTINGS + "slow_seconds = 300"
JOBS = {
    "hangs": {"logs_to": "print"},
    "slows": {"logs_to": "events print"},
    "diverges": {"logs_to": "events"},
    "unlucky": {"logs_to": "print"},
    "finishes": {"logs_to": "print", "first": 401, "total": 560},
    "crashes": {"logs_to": "print", "first": 401, "dies_after": 555},
    "breaks": {"logs_to": "events", "first": 401, "dies_after": 555},
}
# The words that a line breaks in the middle, and those that are off the screen.
UNREADABLE_WORDS = """() => {
  const found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
  while (walker.nextNode()) {
    if (walker.currentNode.parentElement.closest(".spoken")) continue;
    for (const word of walker.currentNode.data.matchAll(/(?<=^|\\s)[\\w,.]{1,24}(?=\\s|$)/g)) {
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      const boxes = [...range.getClientRects()];
      if (boxes.some(box => box.top > boxes[0].top + 5 || box.left < 0 || box.right > innerWidth)) found.push(word[0]);
    }
  }
  return found;
}"""


@pytest.fixture(scope="module")
def host(tmp_path_factory, nvml_library):
    rig = Rig(tmp_path_factory.mktemp("host"))
    rig.environment |= nvml.Driver(nvml_library, rig.folder / "driver").environment | {"PYTHONPATH": str(REPOSITORY)}
    # The daemon lets go of an idle GPU, and these jobs open no device file that would call it back.
    holds_the_gpu = patched("t.sources.gpus.supervisor.IDLE_SECONDS = 3600")
    rig.start_daemon(LEARNING, program=holds_the_gpu, seconds=120)
    yield rig
    rig.close()
    assert "Traceback" not in rig.output()


@pytest.fixture(scope="module")
def jobs(host):
    usual = {"total": 100_000, "step_seconds": 0.05, "counter": True}
    started = {name: host.start_trainer("counted_loop", name, **usual | plan) for name, plan in JOBS.items()}
    host.wait_for_baseline("slows")
    host.reload(PATIENT)
    return started


@pytest.fixture(scope="module")
def shared_page(chromium):
    with browser.page(within=chromium) as opened:
        yield opened


@pytest.fixture
def page(host, shared_page):
    shared_page.errors.clear()
    shared_page.goto(host.url)
    yield shared_page
    shared_page.goto("about:blank")
    assert [each for each in shared_page.errors if "ERR_CONNECTION_REFUSED" not in each] == []


def row(page, name, level=""):
    return page.locator(f"a.job{level}", has=page.locator(".name", has_text=re.compile(f" in {name}$")))


def cells(page, name, level):
    """Its step, loss, time left and state, once it has that level."""
    texts = row(page, name, level).evaluate("row => [...row.children].map(cell => cell.textContent)")
    return [re.sub(r"^(Step|Loss|Left) ", "", text) for text in texts[1:]]


def last_printed_loss(host, name):
    return float(re.findall(r"loss (\S+)", host.output(name))[-1])


def readings(page):
    texts = page.locator("text.title").all_text_contents()
    return dict(zip(texts[::2], texts[1::2], strict=True))


def last_times(page):
    """When the drawn rate was last above 0, and when the drawn loss ends. None if the charts moved meanwhile."""
    read_axis = "box => [timeAxis(box).start, timeAxis(box).end]"
    start, end = page.locator(".charts").evaluate(read_axis)
    rate = max(x for line in lines(page, "Steps per second") for x, height in line if height)
    loss = lines(page, "Loss")[-1][-1][0]
    if page.locator(".charts").evaluate(read_axis) != [start, end]:
        return None
    return [start + x * (end - start) for x in (rate, loss)]


def test_with_no_job_it_says_how_to_start_one(host, page):
    policy = page.reload().headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    shows(page, "No job is running now.", "#headline")
    shows(page, f"reads the logs in {host.logs}", ".card")
    shows(page, "Start a training job", ".card")
    host.logs.rmdir()
    host.wait(lambda: host.status()["logdirs"][0]["missing"])
    update(page)
    shows(page, f"The log folder {host.logs} does not exist", ".note.warning")
    host.logs.mkdir()


def test_each_job_has_one_row_with_how_far_it_is_or_how_it_ended(host, jobs, page):
    before, _ = jobs["hangs"].truth()
    host.wait(lambda: sum(not each["live"] for each in host.status()["rows"]) == 3, 120)
    host.ticks(3)
    page.reload()
    step, loss, left, state = cells(page, "hangs", "")
    assert before <= int(step.removesuffix(" / 100,000").replace(",", "")) <= jobs["hangs"].truth()[0]
    assert last_printed_loss(host, "hangs") - 0.001 <= float(loss) <= 2.4
    assert re.fullmatch(r"[\d.]+ (min|h)", left)
    assert state.startswith("training, ")

    step, loss, left, state = cells(page, "finishes", ".ended")
    assert (step, float(loss), left) == ("560 / 560", pytest.approx(last_printed_loss(host, "finishes"), 0.001), "")
    assert state.startswith("finished ")
    assert row(page, "finishes").locator("progress").get_attribute("value") == "1"
    for name, last_step in (("crashes", "555 / 100,000"), ("breaks", "555")):
        step, _, _, state = cells(page, name, ".critical")
        assert step == last_step
        assert re.fullmatch(r"died .* ago: out of GPU memory", state)

    names = [name.rpartition(" ")[2] for name in page.locator("a.job .name").all_inner_texts()]
    assert (sorted(names), set(names[:2]), names[-1]) == (sorted(JOBS), {"crashes", "breaks"}, "finishes")
    assert page.inner_text("#headline") == "2 jobs need attention. 4 jobs are running."
    assert "Other alerts" not in page.inner_text("main")


@pytest.mark.parametrize("name", ["crashes", "breaks"])
def test_a_crash_is_told_with_its_true_step_and_the_job_keeps_its_charts(jobs, page, name):
    row(page, name, ".critical").click()
    shows(page, "step 555", "dd")
    shows(page, "RuntimeError", "dd")
    shows(page, "TrainingDied", ".legend")
    for title in ("Loss", "Steps per second", "GPU busy"):
        assert lines(page, title)


def test_the_rule_that_applies_is_true_and_says_when_an_alert_would_come(host, jobs, page):
    jobs["slows"].do(step_seconds=0.5)
    jobs["diverges"].do(step="nan")
    jobs["hangs"].do(loader="hang")
    row(page, "diverges", ".critical").click()
    shows(page, "LossNotFinite is firing", ".judged")
    assert "No alert" not in page.inner_text(".judged")
    page.keyboard.press("Escape")
    row(page, "slows").click()
    shows(page, re.compile(r"(once it has been low for|TrainingSlow will fire in about) [45] min"), ".judged")
    shows(page, "down from", ".sentence")
    assert "No alert" not in page.inner_text(".judged")


def test_a_hung_job_has_a_rate_of_0_and_no_loss_from_its_last_step_on(host, jobs, page):
    row(page, "hangs", ".critical").click()
    shows(page, "TrainingStalled", ".legend")
    step, hung = jobs["hangs"].truth()
    assert page.inner_text(".figures .step .figure") == f"{step:,} / 100,000"
    assert (readings(page)["Steps per second"], readings(page)["Loss"]) == ("0", "no reading")
    rate, loss = host.wait(lambda: last_times(page))
    assert (rate, loss) == pytest.approx((hung, hung), abs=3)
    assert ("Swap-in" in readings(page)) == bool(host.status()["host"]["swap_total_bytes"])


def test_an_incident_shows_the_line_or_the_loss_and_keeps_its_latest_evidence(host, jobs, page):
    page.locator("a.incident", has_text="TrainingStalled").click()
    shows(page, "harness.py", "dd")
    assert "tfwatchd stacks" not in page.inner_text("main")

    (first,) = [alert for alert in host.receiver.alerts if alert["labels"]["alertname"] == "LossNotFinite"]
    page.goto(first["generatorURL"])
    shows(page, "LossNotFinite", ".legend")
    assert lines(page, "Loss")
    assert readings(page)["Loss"] == "NaN"
    incident = page.url.rpartition("=")[2]
    timeline = host.tfwatchd("incidents", incident, "--config", host.folder / "tfwatchd.toml").stdout
    assert re.search(r"(?s)STEP +LOSS +STEPS/S\n.* 2\.\d+ .* NaN ", timeline)

    stall = next(alert for alert in host.status()["alerts"] if alert["alert"] == "TrainingStalled")
    host.wait(lambda: time.time() > stall["started"] + 6)
    host.ticks(2)
    jobs["hangs"].do()
    page.goto(f"{host.url}/#incident={stall['id']}")
    shows(page, "resolved after", ".lead")
    amount, unit = re.search(r"[Ii]dle for (\d+) (s|min)", page.inner_text(".lead")).groups()
    assert unit == "min" or int(amount) >= 10  # it fired at 5 s
    jobs["hangs"].do(loader="hang")


def test_the_keyboard_reaches_a_job_and_reads_its_charts_while_the_page_refreshes(host, jobs, page):
    row(page, "unlucky").wait_for()
    for _ in range(len(JOBS) + 3):
        page.keyboard.press("Tab")
        if "unlucky" in page.inner_text(":focus"):
            break
    before = page.inner_text(":focus")
    assert page.locator(":focus").evaluate("link => getComputedStyle(link).outlineStyle") == "solid"
    host.wait(lambda: update(page) or page.inner_text(":focus") != before)
    page.keyboard.press("Enter")
    shows(page, "unlucky", "h2:focus")
    shows(page, "Loss", ".charts")
    page.keyboard.press("Tab")
    page.keyboard.press("Home")
    for _ in range(25):
        page.keyboard.press("ArrowRight")
    with page.expect_response("**/history?*"):
        pass
    halfway = float(re.search(r"Loss ([\d.]+)", page.inner_text(".charts:focus .spoken"))[1])
    assert last_printed_loss(host, "unlucky") < halfway < 2.4
    page.keyboard.press("Escape")
    shows(page, "unlucky", "a:focus")


def test_on_a_phone_in_the_dark_every_word_can_be_read_and_a_tap_gives_a_reading(host, jobs, chromium):
    with browser.page(360, 700, within=chromium, color_scheme="dark", has_touch=True, is_mobile=True) as page:
        page.goto(host.url)
        shows(page, "TrainingDied", "a.incident")
        assert page.evaluate(UNREADABLE_WORDS) == []
        colors = page.locator("body").evaluate("e => [getComputedStyle(e).backgroundColor, getComputedStyle(e).color]")
        assert colors == ["rgb(18, 21, 26)", "rgb(230, 233, 238)"]

        row(page, "diverges").tap()
        shows(page, "Loss", ".charts")
        shows(page, "LossNotFinite", ".judged")
        assert (page.evaluate(UNREADABLE_WORDS), page.evaluate("innerWidth")) == ([], 360)
        assert readings(page)["Loss"] == "NaN"
        ((start, _), *_, (end, _)) = lines(page, "Loss")[0]
        left, right = (float(page.locator(".rule").first.get_attribute(name)) for name in ("x1", "x2"))
        page.locator(".charts").tap(position={"x": left + (right - left) * (start + end) / 2, "y": 80})
        assert 2 < float(readings(page)["Loss"]) < 2.4
        assert page.errors == []


def test_a_restart_of_the_daemon_resolves_no_hang_and_misses_no_crash(host, jobs, page):
    row(page, "hangs", ".critical").wait_for()
    (stall,) = [alert["id"] for alert in host.status()["alerts"] if alert["alert"] == "TrainingStalled"]
    host.stop_daemon()
    update(page)
    shows(page, "The daemon does not answer", "#offline")
    assert page.locator("#headline").is_hidden()
    jobs["unlucky"].do(step="crash")
    jobs["unlucky"].process.wait(60)

    host.start_daemon(PATIENT, seconds=120, name="again")
    page.goto(host.url)
    assert cells(page, "unlucky", ".critical")[3].startswith("died ")
    host.watch(6)
    page.reload()
    assert cells(page, "finishes", ".ended")[0] == "560 / 560"
    assert cells(page, "hangs", ".critical")[0] == f"{jobs['hangs'].truth()[0]:,} / 100,000"
    assert "firing" in page.inner_text(f"[data-key='{stall}']")


def behind_a_prefix(rig):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/tools/watch/"):
                return self.send_error(404)
            with urllib.request.urlopen(rig.url + self.path.removeprefix("/tools/watch")) as reply:
                self.send_response(200)
                for name in ("Content-Type", "Content-Security-Policy"):
                    self.send_header(name, reply.headers[name])
                self.end_headers()
                return self.wfile.write(reply.read())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    rig.on_close(lambda: (server.shutdown(), server.server_close()))
    return f"http://127.0.0.1:{server.server_port}/tools/watch/"


def test_200_jobs_with_awkward_names_can_be_filtered_on_a_phone_behind_a_proxy(host, jobs, chromium):
    crowd(host, 200)
    host.wait(lambda: len(host.status()["rows"]) == 200 + len(JOBS), 120)
    with browser.page(375, 700, within=chromium) as page:
        page.goto(behind_a_prefix(host))
        shows(page, "<img src=x onerror=alert(1)><b>\\x1b[31m&amp;", "a.job.critical")
        assert (page.locator("a.job").count(), page.locator("img, b").count()) == (200 + len(JOBS), 0)
        assert (page.evaluate(UNREADABLE_WORDS), page.evaluate("document.documentElement.scrollWidth")) == ([], 375)
        # Drawing the same status again touches nothing, so a refresh costs only what has changed.
        changes = """() => {
          const observer = new MutationObserver(() => {});
          observer.observe(main, { subtree: true, childList: true, attributes: true, characterData: true });
          draw();
          return observer.takeRecords().length;
        }"""
        assert page.evaluate(changes) == 0

        page.get_by_label("Filter the jobs").press_sequentially(CHINESE[:2])
        with page.expect_response("**/status?*"):
            update(page)
        assert [CHINESE in text for text in page.locator("a.job").all_inner_texts()] == [True]
        assert page.locator("input:focus").input_value() == CHINESE[:2]
        page.get_by_label("Filter the jobs").fill("onerror")
        page.locator("a.job").click()
        shows(page, "diverged", ".sentence")
        assert (page.locator("img, b").count(), page.errors) == (0, [])
