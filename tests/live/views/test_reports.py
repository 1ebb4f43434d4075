"""The HTML files that `report` and `inspect` write, in a real browser."""

from tests.support import browser
from tests.support.accounts import account, store
from tests.support.commands import tfwatchd
from tests.support.logs import MARKUP
from tests.views.test_inspect import bad_night
from tests.views.test_inspect_formats import SECRET, output, printed, write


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
        assert ("per second" in timed, "per second" in untimed, "step 2,500" in untimed) == (True, False, True)
        assert (page.errors, SECRET in report.read_text()) == ([], False)
