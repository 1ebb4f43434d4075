"""The words that the stacks source keeps for a real stuck process, read by the real py-spy."""

from tests.sources.test_stacks import job  # noqa: F401
from tests.support.waiting import wait_for
from tfwatchd.core.frame.stacks import Request
from tfwatchd.sources.linux.access import DIRECT
from tfwatchd.sources.stacks.source import Stacks


def test_a_later_profile_of_the_same_line_does_not_hide_what_the_job_waits_for(job):  # noqa: F811
    source = Stacks(True, DIRECT)
    source.ask([Request(job.key)], [job])
    (dump,) = wait_for(lambda: [dump for dump in source.take().dumps if not dump.is_draft])
    source.ask([Request(job.key, job.pid, seconds=1, is_routine=True)], [job])
    (profile,) = wait_for(lambda: source.take().profiles)
    words = source.take().words

    assert words[profile.hot_key].startswith("in <module>")
    assert words[dump.places[0].key].endswith("writing to its stdout, a full pipe")
