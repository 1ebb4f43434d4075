"""`make demo`, with its own settings and its TensorFlow job."""

import re

from tests.support.rig import TFWATCHD


def test_the_demo_tells_its_whole_story_and_ends_by_itself(rig):
    assert rig.spawn("demo", [TFWATCHD, "demo"]).wait(200) == 0, rig.output("demo")
    assert re.findall(r"receives (\w+) \((\w+)", rig.output("demo")) == [
        ("InputStarved", "firing"),
        ("InputStarved", "resolved"),
        ("TrainingStalled", "firing"),
    ]
