"""A real Jupyter kernel is killed for lack of memory, in the guest."""

import json
import sys

from tests.lab import guest
from tests.support.rig import REPOSITORY, TFWATCHD


def test_a_cell_that_runs_out_of_memory_is_reported_under_its_notebooks_name(tmp_path):
    script = f"""
    export PYTHONPATH={REPOSITORY}
    until_true() {{ for _ in $(seq 200); do eval "$1" && return; sleep 3; done; exit 1; }}
    echo +memory > /sys/fs/cgroup/cgroup.subtree_control
    mkdir -p /sys/fs/cgroup/lab /run/sft; cd /run/sft; touch fault; echo 400M > /sys/fs/cgroup/lab/memory.max
    {TFWATCHD} run /run/sft --state-dir /run/state 2>{guest.OUT}/daemon.log &
    JPY_SESSION_NAME=/run/sft/llama.ipynb sh -c 'echo $$ > /sys/fs/cgroup/lab/cgroup.procs; exec "$@"' - \\
        {sys.executable} {REPOSITORY}/tests/trainers/kernel.py &
    until_true '[ -s metrics.csv ] && {TFWATCHD} status --json | grep -q llama.ipynb'
    printf leak > fault
    until_true 'grep -q TrainingDied {guest.OUT}/daemon.log'
    sleep 5; {TFWATCHD} incidents --json --state-dir /run/state > {guest.OUT}/incidents
    """
    status, output = guest.run(script, tmp_path, disk_iops=())
    assert status == 0, output
    incidents = json.loads((tmp_path / "incidents").read_text())["incidents"]
    (death,) = (incident for incident in incidents if incident["alert"] == "TrainingDied")
    assert (death["cause"], "llama.ipynb in sft" in str(death)) == ("oom_kill", True)
