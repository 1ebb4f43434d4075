"""Whatever a log holds, the engine and the views go on."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest

from tests.support.screens import drawn
from tests.support.story import RUN, Story
from tfwatchd.core.engine import State
from tfwatchd.core.frame import Point, RunReading, Series
from tfwatchd.core.snapshot import Outputs
from tfwatchd.formats.tags import meaning_of
from tfwatchd.store import codec
from tfwatchd.views import metrics, screen, status, strict_json, terminal
from tfwatchd.views.history import History

TAGS = ["", "loss", "val_loss", "grad_norm", "batch/fraction_of_8_full", "data_time", "time", "global_step/sec"]
wall_times = st.floats(1.8e9, 1.8e9 + 200) | st.floats(allow_nan=False, allow_infinity=False)
points = st.builds(Point, wall_times, st.integers(0, 9) | st.integers(-(2**63), 2**63 - 1), st.floats())
gains = st.lists(
    st.tuples(st.sampled_from(TAGS), st.sampled_from("ab"), st.lists(points, min_size=1, max_size=6)), max_size=4
)


class Scrape(list):
    def collect(self):
        return self


@settings(max_examples=60)
@given(st.lists(gains, max_size=8), st.booleans())
def test_no_series_of_points_breaks_the_engine_or_a_view(ticks, linked):
    story = Story(linked=linked).trains(seconds=18)
    history = History()
    for gained in ticks:
        series = tuple(Series(tag, file, meaning_of(tag), tuple(each), len(each) - 1) for tag, file, each in gained)
        story._run = lambda _, series=series: RunReading(RUN, ("a", "b"), series)
        story.trains(seconds=3)
        document = json.loads(strict_json.encode(status.document(story.snapshot, ["*"], Outputs())))
        assert RUN in terminal.render(document)
        assert b"tfwatchd_run_state" in generate_latest(Scrape(metrics.families(story.snapshot, ["*"], Outputs())))
        history.add(story.snapshot)
        seen = screen.Seen(document, history.rates(9), json.loads(strict_json.encode(history.of(RUN))))
        assert len(drawn(seen)) == 24
        assert codec.decode(State, codec.encode(story.state)).runs.keys() == {RUN}
