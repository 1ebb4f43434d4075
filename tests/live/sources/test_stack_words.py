"""The words that the stacks source keeps for a real stuck process, read by the real py-spy."""

import time

from tests.sources.test_stacks import job  # noqa: F401
from tests.support.waiting import wait_for
from tfwatchd.core.frame.stacks import Request
from tfwatchd.sources.source import Draft
from tfwatchd.sources.stacks.source import Stacks


def test_a_later_profile_of_the_same_line_does_not_hide_what_the_job_waits_for(job):  # noqa: F811
    source = Stacks(True)
    draft = Draft(jobs=(job,), requests=(Request(job.key),))

    def take():
        source.take(draft, time.monotonic())
        return draft

    source.ask(draft)
    (dump,) = wait_for(lambda: [dump for dump in take().dumps if not dump.is_draft])
    draft.requests = (Request(job.key, job.pid, seconds=1, is_routine=True),)
    source.ask(draft)
    (profile,) = wait_for(lambda: take().profiles)

    assert draft.words[profile.hot_key].startswith("in <module>")
    assert draft.words[dump.places[0].key].endswith("writing to its stdout, a full pipe")
