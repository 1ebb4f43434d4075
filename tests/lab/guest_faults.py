"""Scenarios that need limits, swap or a disk of their own, and so run in the guest."""

import time

from tests.lab.stage import TF1_PYTHON, scenario

# Code runs several times slower in the guest.
PACE = {"step_seconds": 0.2, "log_every": 2}


def disk(stage, size="1G"):
    stage.shell(f"mkfs.ext4 -q -m 0 -O ^has_journal /dev/vda {size} && mkdir -p /mnt/disk && mount /dev/vda /mnt/disk")


def limit(stage, cgroup, name, value, mended):
    stage.fault(
        lambda: stage.shell(f"echo {value} > {cgroup}/{name}"), lambda: stage.shell(f"echo {mended} > {cgroup}/{name}")
    )


@scenario("InputStarved", "swapping", cores=0.8, disks=(200,))
def swapping(stage, records="records"):
    """The founding case, on TensorFlow 1.15: the job swaps inside its limit, its queue drains, and its GPU waits."""
    stage.shell("mkswap -q /dev/vda && swapon /dev/vda")
    cgroup, inside = stage.cgroup()
    data = {"data_set_mib": 600, "records": 0, records: 400}
    stage.start("tf1_queues", gpu=True, prefix=inside, python=TF1_PYTHON, **data, **PACE)
    stage.trains_well()
    mib = stage.random.randint(450, 550)
    stage.fault(lambda: stage.shell(f"echo {mib}M > {cgroup}/memory.max &"))


@scenario("InputStarved", "swapping", cores=0.8, disks=(200,))
def swapping_with_a_full_queue(stage):
    swapping(stage, records="step_records")


@scenario("InputStarved", "swapping", cores=0.6, disks=(0,))
def swapping_a_little(stage):
    """Its data is just too big for its memory.high, so it loses only a quarter to a half of its rate."""
    stage.shell("mkswap -q /dev/vda && swapon /dev/vda")
    cgroup, inside = stage.cgroup()
    stage.shell(f"echo $(cat /sys/block/vda/dev) riops=300 > {cgroup}/io.max; echo 0 > /proc/sys/vm/page-cluster")
    stage.start("bare_loop", gpu=True, prefix=inside, data_set_mib=200, records=0, step_records=200, **PACE)
    stage.trains_well()
    stage.fault(
        lambda: stage.shell(
            f"echo $(($(cat {cgroup}/memory.stat | sed -n 's/^anon //p') - (24 << 20))) > {cgroup}/memory.high &"
        )
    )


@scenario("InputStarved", "cache_thrash", cores=0.5, disks=(0,))
def data_set_outgrows_the_cache(stage):
    disk(stage)
    cgroup, inside = stage.cgroup()
    stage.shell(
        "fallocate -l 200M /mnt/disk/data; dd if=/dev/zero of=/mnt/disk/data bs=1M count=200 oflag=direct status=none"
    )
    stage.shell(f"echo $$ > {cgroup}/cgroup.procs; cat /mnt/disk/data > /dev/null")
    stage.shell(f"echo $(cat /sys/block/vda/dev) riops=20 > {cgroup}/io.max")
    stage.start("bare_loop", prefix=inside, data_file="/mnt/disk/data", records=32, **PACE)
    stage.trains_well()
    stage.fault(lambda: stage.shell(f"echo {stage.random.randint(80, 110)}M > {cgroup}/memory.max"))


@scenario("InputStarved", "slow_storage", cores=0.5, disks=(0,))
def slow_disk(stage):
    disk(stage)
    cgroup, inside = stage.cgroup()
    stage.shell("dd if=/dev/zero of=/mnt/disk/data bs=1M count=100 oflag=direct status=none")
    stage.start("bare_loop", prefix=inside, data_file="/mnt/disk/data", records=12, uncached=True, **PACE)
    stage.trains_well()
    device = "$(cat /sys/block/vda/dev)"
    limit(stage, cgroup, "io.max", f"{device} riops={stage.random.randint(6, 12)}", f"{device} riops=max")


@scenario("TrainingStalled", "storage_hang", within=45, cores=0.5, disks=(0,))
def frozen_disk(stage):
    disk(stage)
    stage.start("bare_loop", scratch="/mnt/disk/scratch", **PACE)
    stage.trains_well()
    stage.fault(lambda: stage.shell("fsfreeze -f /mnt/disk"), mend=lambda: stage.shell("fsfreeze -u /mnt/disk"))


@scenario("InputStarved", "cpu_quota", cores=0.5, disks=())
def cpu_quota(stage):
    cgroup, inside = stage.cgroup()
    stage.start("bare_loop", gpu=True, prefix=inside, loader="heavy", loader_seconds=0.07, **PACE)
    stage.trains_well()
    limit(stage, cgroup, "cpu.max", f"{stage.random.randint(5, 9)}000 100000", "max")


@scenario("TrainingDied", "oom_kill", within=20, cores=0.5, disks=())
def out_of_memory(stage):
    cgroup, inside = stage.cgroup()
    stage.shell(f"echo 250M > {cgroup}/memory.max")
    job = stage.start("bare_loop", prefix=inside, **PACE)
    stage.trains_well()
    stage.fault(lambda: job.do(leak_kib=stage.random.randint(60, 200) << 10))


@scenario("OutOfMemorySoon", within=150, cores=0.5, disks=())
def leak(stage):
    cgroup, inside = stage.cgroup()
    stage.shell(f"echo 900M > {cgroup}/memory.max")
    job = stage.start("bare_loop", prefix=inside, **PACE)
    stage.trains_well()
    stage.fault(lambda: job.do(leak_kib=stage.random.randint(500, 800)))


@scenario("DiskFullSoon", "disk_full", within=150, cores=0.5, disks=(0,))
def disk_fills(stage):
    disk(stage, "300M")
    stage.shell(f"mount --bind /mnt/disk {stage.rig.logs}")
    job = stage.start("bare_loop", **PACE)
    stage.trains_well()
    stage.fault(lambda: job.do(fill_file="/mnt/disk/images", fill_kib=stage.random.randint(160, 260)))


@scenario("TrainingDied", "shm_full", within=20, cores=0.5, disks=())
def shared_memory_fills(stage):
    stage.shell("mount -o remount,size=64M /dev/shm")
    job = stage.start("bare_loop", **PACE)
    stage.trains_well()
    stage.fault(lambda: job.do(fill_file="/dev/shm/batches", mapped=True, fill_kib=stage.random.randint(2, 8) << 10))


@scenario(cores=0.5, disks=(0,))
def quiet_swap_and_clock_steps(stage):
    stage.shell("mkswap -q /dev/vda && swapon /dev/vda")
    cgroup, inside = stage.cgroup()
    stage.start("bare_loop", prefix=inside, data_set_mib=100, records=0, **PACE)
    stage.trains_well()
    for command in (f"echo 80M > {cgroup}/memory.reclaim || true", "date -s '+2 hours'", "date -s '-2 hours'"):
        stage.shell(command)
        time.sleep(50)
