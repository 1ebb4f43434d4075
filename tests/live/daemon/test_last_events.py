"""An event file's writer holds its last steps back until the job ends."""

import sys

JOB = """
import os, time
from tensorboardX import SummaryWriter
writer = SummaryWriter("logs/run")
for step in range(1, 556):
    writer.add_scalar("loss", 1.0, step)
    while step == 541 and not os.path.exists("crash"):
        writer.flush(), sum(range(200_000)), time.sleep(0.05)
raise KeyError("input_ids")
"""


def test_a_crash_names_the_step_that_its_writer_flushed_at_the_end(rig):
    rig.start_daemon("interval = 0.5")
    rig.spawn("job", [sys.executable, "-c", JOB])
    rig.wait(lambda: [job["step"] for job in rig.status()["jobs"]] == [541], 90)
    (rig.folder / "crash").touch()
    [alert] = rig.wait(lambda: rig.status()["alerts"], 60)
    assert (alert["alert"], "step 555 was the last logged" in alert["evidence"]) == ("TrainingDied", True)
    assert [(row["step"], row["word"]) for row in rig.status()["rows"]] == [("555", "died")]
