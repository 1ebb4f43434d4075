"""Real jobs die, and the alert says how."""

from tests.support import layouts
from tests.support.rig import QUICK, free_port


def test_a_device_side_assert_behind_tee_is_the_jobs_own_and_its_text_stays_private(rig, driver):
    rig.start_daemon()
    job = rig.start_trainer("bare_loop", prefix=["sh", "-c", '"$@" 2>&1 | tee out >/dev/null', "sh"])
    rig.wait_for_baseline()
    driver.set("xid0", xid=43)
    job.do(step="crash", error="CUDA error: device-side assert triggered by a private label")
    alert = rig.wait_for_alerts(1)
    assert [alert["labels"][name] for name in ("alertname", "cause", "reason")] == [
        "TrainingDied",
        "crashed",
        "cuda_error",
    ]
    assert "GPU 0 reported Xid 43" in alert["annotations"]["evidence"]
    rig.watch(2)
    assert (len(rig.receiver.alerts), "private" in str(rig.receiver.alerts)) == (1, False)


def test_the_rank_that_failed_first_is_named_though_another_timed_out_and_ended_before_it(rig):
    rig.start_daemon("error_lines = true\n" + QUICK.replace("stall_seconds = 6", "stall_seconds = 60"))
    python = layouts.torchrun(2, f"--master-port={free_port()}")
    job = rig.start_trainer("torch_ddp", python=python, timeout_seconds=20)
    rig.wait_for_baseline()
    job.do(rank1={"step": "crash", "error": "CUDA out of memory.", "lingers": True})
    alert = rig.wait_for_alerts(1, 120)
    assert "Timed out waiting" in rig.output("run")
    assert [alert["labels"][name] for name in ("alertname", "reason", "rank")] == ["TrainingDied", "gpu_oom", "1"]
    assert alert["annotations"]["evidence"].endswith("Its last error: RuntimeError: CUDA out of memory.")
