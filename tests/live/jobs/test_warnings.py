"""Real PyTorch jobs that diverge or run out of time, beside ones that do not, under one daemon."""

import sys
import time

import pytest

from tests.live.jobs.hosts import alerts_of, command, wait_for_alert, wait_for_job

# Its arguments are the total, and the step from which the learning rate is too high.
TRAINS = """
import sys, time, torch
total, fault = map(int, sys.argv[1:])
torch.manual_seed(0)
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
for step in range(1, total + 1):
    if step == fault:
        optimizer.param_groups[0]["lr"] = 300
    batch = torch.randn(64, 8)
    loss = (model(batch) - batch.sum(1, keepdim=True).sin()).abs().mean()
    optimizer.zero_grad(), loss.backward(), optimizer.step(), time.sleep(0.03)
    print(f"step {step}/{total} loss {loss.item():.4f}", flush=True)
"""
# The total, the step of the fault, and Slurm's variables.
JOBS = {
    "diverges": (10_000, 400, {}),
    "too_long": (100_000, 0, {}),
    "requeued": (100_000, 0, {"SLURM_RESTART_COUNT": "1"}),
}


@pytest.fixture(scope="module")
def jobs(host):
    host.start_daemon()
    for name, (total, fault, variables) in JOBS.items():
        (host.logs / name).mkdir()
        (host.logs / name / "train.py").write_text(TRAINS)
        if not fault:
            variables = variables | {"SLURM_JOB_ID": "7", "SLURM_JOB_END_TIME": str(int(time.time()) + 400)}  # noqa: PLW2901
        line = [sys.executable, "train.py", str(total), str(fault)]
        host.spawn(name, line, cwd=host.logs / name, env=host.environment | variables)
    return host


def told(rig, name):
    return [alert["alertname"] for alert in alerts_of(rig, name)]


def test_a_learning_rate_that_is_too_high_is_told(jobs):
    alert = wait_for_alert(jobs, "diverges")
    assert (alert["alertname"], alert["severity"]) == ("LossDiverged", "warning")
    assert "LossDiverged is firing: loss has stayed above" in command(jobs, "explain", "diverges").stdout
    assert jobs.metric("tfwatchd_alert_active", alert="LossDiverged") == 1


def test_a_job_that_needs_too_long_is_told_unless_it_was_requeued(jobs):
    alert = wait_for_alert(jobs, "too_long")
    assert "will not finish before Slurm's time limit" in alert["summary"]
    assert "JobId=7" in alert["advice"]
    step = wait_for_job(jobs, "too_long")["step"]
    wait_for_job(jobs, "requeued", lambda job: (job["step"] or 0) > step + 100)
    assert (told(jobs, "too_long"), told(jobs, "requeued")) == (["TimeLimitSoon"], [])
