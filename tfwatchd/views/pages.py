"""The files of the status page, and each report as one page that needs no other."""

import base64
import contextlib
import hashlib
import json
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tfwatchd.views import reports, totals_text

HOW_TO_START = "Start a training job as you usually do, and it appears here. If it does not, run `tfwatchd doctor`."
OLD_READINGS = "The daemon answers, but it has stopped taking readings."
ZONE_SAMPLES = 500  # over a run, to find where summer time begins or ends
_SCRIPT = "text/javascript; charset=utf-8"
FILES = {
    "index.html": "text/html; charset=utf-8",
    "report-table.js": _SCRIPT,
    **dict.fromkeys(("style.css", "report-table.css"), "text/css; charset=utf-8"),
    "icon.svg": "image/svg+xml",
    **dict.fromkeys(("base.js", "charts.js", "totals.js", "requests.js", "incidents.js"), _SCRIPT),
    **dict.fromkeys(("host.js", "jobs.js", "job.js", "live.js"), _SCRIPT),
}
POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'"
POLICY += "; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_REPORT = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src '{}'; style-src '{}'; base-uri 'none'">
<title>tfwatchd report</title>
<style>{}</style>
<header><h1>tfwatchd report</h1></header>
<main></main>
<noscript>This report draws itself with JavaScript.</noscript>
<script type="application/json" id="report">{}</script>
<script>{}</script>
</html>
"""


@cache
def read(name: str) -> str:
    return (Path(__file__).parent / "page" / name).read_text("utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _zones(run: Mapping[str, Any]) -> list[tuple[float, int, str]] | None:
    """The text is in this machine's time, so the charts must be too, wherever they are opened."""
    if run["first_time"] is None:
        return None
    zones: list[tuple[float, int, str]] = []
    with contextlib.suppress(OverflowError, OSError, ValueError):
        for part in range(ZONE_SAMPLES + 1):
            wall_time = run["first_time"] + (run["last_time"] - run["first_time"]) * part / ZONE_SAMPLES
            local = time.localtime(wall_time)
            if not zones or zones[-1][1] != local.tm_gmtoff:
                zones.append((wall_time, local.tm_gmtoff, local.tm_zone))
    return zones or None


def report(document: Mapping[str, Any]) -> str:
    ordered = reports.worst_first(document["runs"])
    runs = [
        {
            **run,
            "scalars": {},
            "verdict": reports.verdict(run),
            "outcome": reports.outcome(run),
            "facts": list(reports.facts(run)),
            "zones": _zones(run),
        }
        for run in ordered
    ]
    whole = {"runs": runs, "outcomes": reports.outcomes(ordered)._asdict(), "notes": list(reports.notes(document))}
    return _alone(whole, "charts.js", "report-table.js", "report.js")


def totals(document: Mapping[str, Any]) -> str:
    return _alone(totals_text.for_a_page(document) | {"jobs": []}, "report-table.js", "totals.js")  # its table has them


def _alone(document: Mapping[str, Any], *scripts: str) -> str:
    data = json.dumps(document, allow_nan=False).replace("<", "\\u003c")  # or a name could end the script
    script = "".join(map(read, ("base.js", *scripts)))
    style = read("style.css") + read("report-table.css")
    return _REPORT.format(_digest(script), _digest(style), style, data, script)
