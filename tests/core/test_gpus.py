"""What a GPU's own counters, its memory and its errors add."""

from dataclasses import replace
from signal import SIGABRT, SIGKILL, SIGSEGV

import pytest

from tests.support.story import GIB, MIB, PID, RUN, Story, once
from tfwatchd.core.frame import GpuProcess, GpuWork, Reason
from tfwatchd.sources.gpus import readings

WORKS, POLLS = GpuWork(0.9, 0.4, 0.3), GpuWork(0.15, 0, 0)


def counters(work):
    return (("work", {"": work}),)


def test_counters_show_a_spin_that_draws_as_much_power_as_work():
    story = Story(gpu_fields=counters(WORKS)).trains(minutes=5)
    story.rests(minutes=2, gpu=1.0, power=300, main_cores=1, gpu_fields=counters(POLLS))
    assert story.alerts == [("firing", "TrainingStalled", "collective_hang")]
    assert Story().trains(minutes=5).rests(minutes=2, gpu=1.0, power=300, main_cores=1).alerts == []


def test_counters_show_work_that_draws_as_little_power_as_a_spin():
    story = Story(gpu_fields=counters(WORKS)).trains(minutes=5)
    assert (
        story.rests(
            minutes=5, sparse=True, gpu=1.0, power=150, main_cores=1, gpu_fields=counters(GpuWork(0.3, 0, 0.2))
        ).alerts
        == []
    )


def test_when_the_counters_fail_power_still_tells():
    story = Story(gpu_fields=counters(WORKS)).trains(minutes=5)
    story.rests(minutes=2, gpu=1.0, power=150, main_cores=1, gpu_fields=())
    assert story.alerts == [("firing", "TrainingStalled", "collective_hang")]


def moving(ratio):
    return (("memory_utilization_ratio", ratio),)


@pytest.mark.parametrize(
    ("usual", "now", "hangs"), [(0.04, 0.01, True), (0.04, 0, True), (0.01, 0, True), (0.01, 0.01, False)]
)
def test_a_job_that_used_its_gpu_lightly_spins_once_it_moves_next_to_no_memory(usual, now, hangs):
    """On an H100, FSDP with CPU offload reads 13% at 186 W, and a wait in NCCL 100% at 150 W."""
    story = Story(gpu=0.13, power=186, gpu_fields=moving(usual)).trains(minutes=5)
    story.rests(minutes=2, gpu=1.0, power=150, main_cores=1, gpu_fields=moving(now))
    assert story.alerts == [("firing", "TrainingStalled", "collective_hang")] * hangs


def with_memory(used_at, minutes, own=True):
    story = Story()
    for tick in range(20 * minutes):
        used = min(80 * GIB, used_at(3 * tick))
        processes = (GpuProcess(PID, used if own else GIB, 0.95), *([] if own else [GpuProcess(7, used - GIB, 0)]))
        memory = ("memory_used_bytes", used), ("memory_total_bytes", 80 * GIB), ("processes", processes)
        story.trains(seconds=3, gpu_fields=memory)
    return story


def test_gpu_memory_that_keeps_growing_is_forecast():
    (told,) = with_memory(lambda seconds: 40 * GIB + seconds * 30 * MIB, minutes=15).told
    assert (told.alert, told.seconds < 600) == ("OutOfMemorySoon", True)
    assert "will use up its GPU's memory" in told.summary


@pytest.mark.parametrize(
    "used_at",
    [
        pytest.param(lambda seconds: 79 * GIB, id="all at the start"),
        pytest.param(lambda seconds: (78 - 60 * 0.99**seconds) * GIB, id="warming up"),
        pytest.param(lambda seconds: (50 + 3 * min(9, seconds // 45)) * GIB, id="ever longer batches"),
    ],
)
def test_an_allocator_is_no_leak(used_at):
    assert with_memory(used_at, minutes=15).alerts == []


def test_a_neighbours_growth_is_not_this_jobs_leak():
    assert with_memory(lambda seconds: 40 * GIB + seconds * 30 * MIB, minutes=15, own=False).alerts == []


@pytest.mark.parametrize(
    ("status", "told", "xid", "reason", "words"),
    [
        (1 << 8, Reason.GPU_OOM, None, "gpu_oom", "smaller batch"),
        (1 << 8, Reason.CUDA_ERROR, None, "cuda_error", "CUDA_LAUNCH_BLOCKING"),
        (1 << 8, None, 43, "cuda_error", "GPU 0 reported Xid 43"),
        (SIGABRT, Reason.COLLECTIVE_TIMEOUT, None, "collective_timeout", "another host"),
        (1 << 8, None, None, "exception", "end of the job's output"),
        (SIGSEGV, Reason.EXCEPTION, None, "signal", "PYTHONFAULTHANDLER"),
        (SIGKILL, Reason.GPU_OOM, None, "signal", "earlyoom"),
    ],
)
def test_a_death_has_a_reason_and_its_remedy(status, told, xid, reason, words):
    story = Story().trains(minutes=2).trains(seconds=3, gpu_fields=(("errors", (readings.error(xid),) if xid else ()),))
    (death,) = story.rests(seconds=6).exits(status, reason=told).told
    assert (death.alert, death.cause, dict(death.labels)["reason"]) == ("TrainingDied", "crashed", reason)
    assert words in f"{death.evidence} {death.remedy}"


def test_an_error_long_before_is_not_the_reason():
    story = Story().trains(minutes=2).trains(seconds=3, gpu_fields=(("errors", (readings.error(31),)),))
    assert dict(story.trains(minutes=5, sparse=True).exits(1 << 8).told[0].labels)["reason"] == "exception"


def test_a_fault_names_the_jobs_on_the_gpu_even_after_it_has_ended_them():
    story = Story(job_fields=(("name", "train.py in sft"),)).trains(minutes=1)
    story.scene = replace(story.scene, gpu_fields=(("fault", "it needs a reset"), ("processes", ())))
    (fault,) = story.exits(0).rests(minutes=1).snapshot.incidents
    assert fault.current.summary == f"GPU 0 has failed. It was used by train.py in sft ({RUN})."


def test_a_reset_that_can_wait_is_advice():
    story = Story(gpu_fields=(("reset_reason", "bad memory is remapped only at a reset"),)).trains(minutes=1)
    assert ([each.name for each in story.snapshot.advice], story.alerts) == (["gpu_reset_due"], [])


def test_a_gpu_that_gets_another_index_keeps_its_usual_level():
    story = Story().trains(minutes=5).rests(seconds=3)
    story.rests(minutes=2, gpu=1.0, power=150, main_cores=1, gpu_fields=(("index", 3),))
    assert story.trains(minutes=1, gpu_fields=(("index", 3),)).alerts == once("TrainingStalled", "collective_hang")


@pytest.mark.parametrize(("has_usual_index", "alerts"), [(True, [("firing", "GpuIdle", "unknown")]), (False, [])])
def test_a_grant_by_number_counts_only_where_the_numbers_agree(has_usual_index, alerts):
    gpu = ("processes", ()), ("has_usual_index", has_usual_index)
    assert (
        Story(gpu=0.0, gpu_fields=gpu, job_fields=(("granted_gpus", ("0",)),)).trains(minutes=15, sparse=True).alerts
        == alerts
    )
