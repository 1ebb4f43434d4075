"""The page in a real browser, against a live daemon."""

import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import TimeoutError

from tests.support import browser
from tests.support.logs import CHINESE, INSTANT, crowd


@pytest.fixture
def page():
    with browser.page() as page:
        yield page


def shows(page, text, selector="body"):
    try:
        page.locator(selector, has_text=text).first.wait_for()
    except TimeoutError as error:
        error.add_note(page.inner_text("body"))
        raise


def test_it_follows_a_job_from_healthy_through_starved_to_recovered_and_says_when_the_daemon_goes(driver, rig, page):
    rig.start_daemon()
    policy = page.goto(rig.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    shows(page, "No job found")
    job = rig.start_trainer("tf1_queues")
    shows(page, "as usual", ".rows a.ok")
    rig.watch(5)

    page.locator(".rows a").first.focus()
    rig.watch(4)  # the focus outlasts an update
    page.keyboard.press("Enter")
    for title in ("Steps per second", "Queue fill", "GPU utilization", "Swap-in"):
        shows(page, title, ".charts")
    job.do(loader="heavy", loader_seconds=0.4)
    shows(page, "Is waiting for input because its preprocessing cannot keep up.", ".warning .sentence")
    shows(page, "InputStarved fires until it trains as usual again.", ".checks p")
    assert "time since the last step" in page.locator(".checks tr").nth(1).inner_text()
    page.locator(".shade.warning").first.wait_for()
    assert page.title().startswith("(1) ")
    page.locator(".charts").focus()
    page.keyboard.press("ArrowLeft")
    page.locator(".cursor").wait_for(state="attached")

    job.do()
    shows(page, "as usual", ".ok .sentence")
    page.keyboard.press("Escape")
    shows(page, "InputStarved (slow_preprocessing)", ".rows a.over")
    page.goto(rig.receiver.alerts[0]["generatorURL"])
    shows(page, "resolved after")
    shows(page, "GPU 0 fell from", "dd")
    page.locator(".shade.warning").first.wait_for()
    assert page.errors == []

    rig.daemon.kill()
    shows(page, "The daemon does not answer", "#offline")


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


def test_200_runs_with_awkward_names_on_a_phone_in_the_dark_behind_a_proxy(rig):
    crowd(rig, 200)
    rig.start_daemon(INSTANT.format("").replace("0.05", "1", 1))
    with browser.page(375, 700, color_scheme="dark") as page:
        page.goto(behind_a_prefix(rig))
        shows(page, "1 alert \u00b7 200 jobs", "#headline")
        first = page.locator(".rows a").first
        assert "<img src=x onerror=alert(1)><b>\\x1b[31m&amp;" in first.inner_text()
        assert page.locator("img, b").count() == 0
        assert (
            page.locator("body").bounding_box()["width"] == page.locator("html").evaluate("e => e.scrollWidth") == 375
        )
        assert page.locator("body").evaluate("e => getComputedStyle(e).backgroundColor") == "rgb(18, 21, 26)"

        page.get_by_label("Filter the jobs").press_sequentially(CHINESE[:2], delay=100)
        page.locator("[data-key='Jobs.'] li:only-child", has_text=CHINESE).wait_for()
        page.get_by_label("Filter the jobs").fill("onerror")
        page.locator(".rows a.critical").first.click()
        shows(page, "Has diverged", ".sentence")
        assert (page.locator("img, b").count(), page.errors) == (0, [])
