"""The page in a real browser, against a live daemon."""

import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import browser
from tests.support.browser import shows, update
from tests.support.logs import CHINESE, INSTANT, Diverging, crowd


def test_it_follows_the_daemon_by_itself_an_alert_links_to_it_and_it_says_when_the_daemon_goes(rig, chromium):
    rig.start_daemon(INSTANT.format(""))
    rig.logs.rmdir()
    rig.wait(lambda: rig.status()["logdirs"] == [{"path": str(rig.logs), "missing": True}])
    with browser.page(within=chromium) as page:
        policy = page.goto(rig.url).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        shows(page, "1 log folder missing", "#headline.warning")
        shows(page, f"The log folder {rig.logs} does not exist", ".note.warning")
        shows(page, f"No job found. tfwatchd reads the logs in {rig.logs}")

        run = Diverging(rig).diverges()
        shows(page, "Has diverged", ".rows a.critical")
        run.diverges(False)
        link = rig.wait_for_alerts(2)["generatorURL"]
        page.goto(link)
        update(page)
        shows(page, "resolved after")
        assert page.errors == []

        rig.daemon.kill()
        rig.daemon.wait()
        update(page)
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


def test_200_runs_with_awkward_names_on_a_phone_in_the_dark_behind_a_proxy(rig, chromium):
    crowd(rig, 200)
    rig.start_daemon(INSTANT.format("").replace("0.05", "0.5", 1))
    rig.wait(lambda: len(rig.status()["runs"]) == 200 and rig.receiver.alerts)
    with browser.page(375, 700, within=chromium, color_scheme="dark") as page:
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
