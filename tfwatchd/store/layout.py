"""Where what is stored of the engine's classes differs from their fields.

A field that is renamed keeps its stored name. A cache is not stored, and starts from its default. Any other change but
a new field with a default takes a new format, and a function in upgrade.py.
"""

from tfwatchd.core.alerts.deaths import Death
from tfwatchd.core.frame import JobReading
from tfwatchd.core.incidents import About
from tfwatchd.core.judge.verdict import Verdict
from tfwatchd.core.state import State

STORED_NAMES: dict[tuple[type, str], str] = {
    (State, "unseen_since_restart"): "awaited",
    (State, "unseen_until_monotonic_seconds"): "awaited_until_monotonic_seconds",
    (Verdict, "pause_is_explained"): "is_no_habit",
    (Verdict, "updates_baseline"): "teaches",
    (Verdict, "accepts_slower_rate"): "may_adopt",
    (Verdict, "timeout"): "allowance",
    (Death, "command"): "family",
    (JobReading, "exec_receivers"): "told",
    (About, "exec_receivers"): "told",
}
CACHES: set[tuple[type, str]] = {(State, "errors"), (Verdict, "checks")}
