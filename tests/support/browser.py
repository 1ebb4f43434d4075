"""Debian's Chromium, and what its console complains of."""

import contextlib
import re
import shutil

from playwright.sync_api import TimeoutError, sync_playwright

# In one call, since the page may redraw between two.
_CHART = """title => {
  const all = selector => [...document.querySelectorAll(`.charts ${selector}`)];
  const row = all("text.title").findIndex(text => text.textContent === title) / 2;
  const [top, bottom] = all(".rule").slice(2 * row);
  const edges = [top.x1, top.x2, top.y1, bottom.y1].map(length => length.baseVal.value);
  return [...edges, all(".trace")[row].getAttribute("d")];
}"""


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with contextlib.closing(launched):
            yield launched


@contextlib.contextmanager
def page(width=1100, height=800, within=None, **options):
    """`within` is a Chromium that is already running."""
    with contextlib.nullcontext(within) if within else chromium() as browser:
        opened = browser.new_page(viewport={"width": width, "height": height}, **options)
        opened.set_default_timeout(60_000)
        opened.errors = []
        opened.on(
            "console", lambda message: message.type in ("error", "warning") and opened.errors.append(message.text)
        )
        opened.on("pageerror", lambda error: opened.errors.append(str(error)))
        with contextlib.closing(opened):
            yield opened


def shows(page, text, selector="body"):
    try:
        page.locator(selector, has_text=text).first.wait_for()
    except TimeoutError as error:
        error.add_note(page.inner_text("body"))
        raise


def update(page):
    """Makes the page ask the daemon now, and not at its next poll."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def lines(page, title):
    """The lines of one chart as they are drawn, each a list of (x, height), both from 0 to 1."""
    shows(page, title, ".charts")
    left, right, top, bottom, path = page.evaluate(_CHART, title)
    return [
        [
            ((float(x) - left) / (right - left), round((bottom - float(y)) / (bottom - top), 3))
            for x, y in re.findall(r"([\d.]+),([\d.]+)", each)
        ]
        for each in path.split("M")[1:]
    ]
