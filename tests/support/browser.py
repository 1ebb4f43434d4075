"""Debian's Chromium, and what its console complains of."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def page(width=1100, height=800, **options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        opened = browser.new_page(viewport={"width": width, "height": height}, **options)
        opened.set_default_timeout(60_000)
        opened.errors = []
        opened.on(
            "console", lambda message: message.type in ("error", "warning") and opened.errors.append(message.text)
        )
        opened.on("pageerror", lambda error: opened.errors.append(str(error)))
        yield opened
        browser.close()
