"""The recordings can be made again, and say nothing of where they were made."""

import gzip
import re

from tests.jobs import scenes
from tests.jobs.replay import RECORDINGS


def test_each_recording_has_its_scene_and_no_path_of_the_machine_that_played_it():
    for path in RECORDINGS.glob("*.tfwatchd"):
        assert callable(getattr(scenes, path.name.partition(".")[0]))
        lines = gzip.decompress(path.read_bytes()).decode()
        assert set(re.findall(r'["\s](/[a-z]\w*)', lines)) <= {"/scene", "/tfwatchd", "/dev"}, path.name
        assert set(re.findall(r'"hostname":"(.*?)"', lines)) <= {"host", "host0", "host1"}, path.name
