"""A throwaway QEMU guest, for what must never be tried on the host: swapping, limits, full disks and systemd.

It needs no KVM and has no network. Its root is the host's, read-only under a tmpfs, so it runs the same virtual
environment. One shared folder, /mnt/out in the guest, carries results back.
"""

import fcntl
import gzip
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(__file__).parents[2] / "build" / "guest"
OUT = "/mnt/out"
MODULES = ["virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "overlay", "ext4", "crc32c_generic", "fuse"]
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in $(cat /modules); do insmod /$module; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 root /lower
mount -t tmpfs tmpfs /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/lower,upperdir=/scratch/upper,workdir=/scratch/work root /new
mkdir -p /new/mnt/out
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 out /new/mnt/out
cp /trial.service /new/etc/systemd/system/
rm -f /new/.dockerenv /new/etc/fstab /new/etc/machine-id
echo 0123456789abcdef0123456789abcdef > /new/etc/machine-id
echo guest > /new/etc/hostname
[ "$with_systemd" = 1 ] && exec switch_root /new /lib/systemd/systemd
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm
for folder in run dev/shm; do mount -t tmpfs tmpfs /new/$folder; done
ip link set lo up
hostname guest
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
exec switch_root /new /bin/sh -c 'sh -e /mnt/out/script >/mnt/out/output 2>&1; echo $? >/mnt/out/status'
"""
UNIT = """[Unit]
Wants=basic.target
After=basic.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
OOMPolicy=continue
ExecStart=/bin/sh -c 'sh -e /mnt/out/script >/mnt/out/output 2>&1; echo $$? >/mnt/out/status'
"""


def prepare():
    with open(__file__) as lock:  # tests start guests side by side
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / "initrd").exists():
            _build()


def _build():
    """Unpacks Debian's kernel and busybox, without installing them, and builds the initramfs."""
    root, unpacked = CACHE / "initramfs", CACHE / "unpacked"
    shutil.rmtree(CACHE, ignore_errors=True)
    for name in ("bin", "dev", "lower", "scratch", "new"):
        (root / name).mkdir(parents=True)
    depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
    kernel = re.search(r"Depends: (linux-image-\S+)", depends)[1]
    subprocess.run(
        ["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", kernel, "busybox-static"], cwd=CACHE, check=True
    )
    for package in CACHE.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, unpacked], check=True)
        package.unlink()
    shutil.copy(next(unpacked.glob("boot/vmlinuz-*")), CACHE / "kernel")
    shutil.copy(next(unpacked.rglob("bin/busybox")), root / "bin")

    files, order = {path.name.removesuffix(".ko").replace("-", "_"): path for path in unpacked.rglob("*.ko")}, []

    def add(name):
        if name in files and files[name].name not in order:
            for needed in re.search(rb"depends=([^\0]*)", files[name].read_bytes())[1].decode().split(","):
                add(needed.replace("-", "_"))
            order.append(files[name].name)
            shutil.copy(files[name], root)

    for name in MODULES:
        add(name)
    (root / "modules").write_text("\n".join(order))
    (root / "trial.service").write_text(UNIT)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*"))).encode()
    archive = subprocess.check_output([root / "bin/busybox", "cpio", "-o", "-H", "newc"], input=listing, cwd=root)
    (CACHE / "initrd").write_bytes(gzip.compress(archive, 1))
    shutil.rmtree(unpacked)


def run(script, out, disk_iops=(0,), systemd=False, seconds=1200):
    """Runs a shell script as root, with an empty 2 GiB disk (/dev/vda, ...) for each of `disk_iops`; 0 is unthrottled.

    Returns its exit status and output.
    """
    prepare()
    (out / "script").write_text(script if isinstance(script, str) else shlex.join(map(str, script)))
    options = "console=ttyS0 quiet panic=-1 mitigations=off systemd.unit=trial.service systemd.show_status=0"
    options += f" with_systemd={systemd:d}"  # it takes most of a minute to start
    options += " systemd.mask=systemd-tmpfiles-setup.service"  # it would empty the host's /tmp, file by file
    command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "SandyBridge,check=off", "-m", "2048", "-nic", "none"]
    command += ["-display", "none", "-serial", f"file:{out / 'console'}", "-no-reboot"]
    command += ["-kernel", CACHE / "kernel", "-initrd", CACHE / "initrd", "-append", options]
    command += ["-virtfs", "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap"]
    command += ["-virtfs", f"local,path={out},mount_tag=out,security_model=none"]
    with tempfile.TemporaryDirectory() as folder:
        for index, iops in enumerate(disk_iops):
            disk = Path(folder, str(index))
            disk.touch()
            os.truncate(disk, 2 << 30)
            command += ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe,throttling.iops-total={iops}"]
        subprocess.run(command, check=True, timeout=seconds, stdin=subprocess.DEVNULL)
    assert (out / "status").exists(), (out / "console").read_text(errors="replace")[-3000:]
    return int((out / "status").read_text()), (out / "output").read_text(errors="replace")
