"""What schedulers and launchers say of a process, in its cgroup's path and its environment."""

import glob
import json
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from tfwatchd.core.frame import Owner
from tfwatchd.core.text import clean

MAX_LABEL_LENGTH = 128
# Through the host's first process, so that it needs no mount in a pod.
POD_LOGS = "/proc/1/root/var/log/pods"
# A cgroup's path as far as the first folder that is given to a user, a container or a job to name what lies below it.
_GIVEN = re.compile(r"(?m)^(.*?/(user@\d+\.service|[^/\n]*[0-9a-f]{64}(\.scope)?|job_\d+|step_\w+))/.*")
_INDEX = re.compile(r"[0-9]{1,3}")
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[?::1\]?|0\.0\.0\.0):\d+")
# For each launcher but TensorFlow's: the variables of the rank, the number of ranks, and the job's name.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "{MASTER_ADDR}:{MASTER_PORT}"),
    ("JAX_PROCESS_ID", "JAX_NUM_PROCESSES", "{JAX_COORDINATOR_ADDRESS}"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "mpi-{PMIX_NAMESPACE}"),
    ("HOROVOD_RANK", "HOROVOD_SIZE", "{HOROVOD_GLOO_RENDEZVOUS_ADDR}:{HOROVOD_GLOO_RENDEZVOUS_PORT}"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "slurm-{SLURM_JOB_ID}.{SLURM_STEP_ID}"),
    ("RAY_RANK", "RAY_SIZE", "ray-{RAY_SESSION}.{RAY_JOB}.{RAY_RUN}"),  # from ray.variables
)


class Place(NamedTuple):
    """A process's place in a distributed job."""

    group: str  # the same on all of its hosts
    rank: int
    size: int
    has_local_rank: bool = False  # an operator gives a rank to torchrun too, but no local one

    @property
    def may_be_independent(self) -> bool:
        """srun numbers the trials of a sweep just as it numbers ranks."""
        return self.group.startswith("slurm-")

    @property
    def is_private(self) -> bool:
        """Then a job in another network namespace can have the same name."""
        return bool(_LOOPBACK.fullmatch(self.group))


def _label(text: str) -> str:
    return clean(text, MAX_LABEL_LENGTH)


def _number(environment: Mapping[str, str], name: str, default: int) -> int:
    text = environment.get(name, "")
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else default


def owner(user: str, cgroups: str, environment: Mapping[str, str], step_job: str = "") -> Owner:
    """`cgroups` is the text of /proc/PID/cgroup, and `step_job` the job of the Slurm daemon above the process."""
    vouched = _named_by(_GIVEN.sub(r"\1", cgroups))
    vouched["slurm_job"] = step_job or vouched["slurm_job"]
    _, vouched["pod"] = _namespace_and_pod(vouched["pod_uid"])
    # From Slurm 26.05 the cgroup has an opaque name.
    claimed = _named_by(cgroups)
    claimed["slurm_job"] = claimed["slurm_job"] or _label(environment.get("SLURM_JOB_ID", ""))
    claimed["pod"] = _label(environment.get("HOSTNAME", "")) if claimed["pod_uid"] else ""
    names = {key: vouched[key] or claimed[key] for key in claimed}
    names["unit"] = "" if names["slurm_job"] or names["container"] else names["unit"]
    return Owner(
        _label(user), **names, unverified=",".join(key for key in names if names[key] not in ("", vouched[key]))
    )


def _named_by(cgroups: str) -> dict[str, str]:
    def last(pattern: str) -> str:
        return _label(str(next(reversed(re.findall(pattern, cgroups, re.MULTILINE)), "")))

    unit = last(r"/([^/\n]+\.service|run-[^/\n]+\.scope)(?=/|$)")
    return {
        "slurm_job": last(r"slurm.*/job_(\d+)"),
        "pod_uid": last(r"kubepods.*pod([0-9a-f_-]{32,36})").replace("_", "-"),
        "container": last(r"[/-]([0-9a-f]{12})[0-9a-f]{52}(?:\.scope|/|$)"),
        "unit": "" if unit.startswith("user@") else unit,
    }


def _namespace_and_pod(uid: str) -> tuple[str, str]:
    """By the kubelet's folder for its logs. Its host name differs in an Indexed Job, and on the host's network."""
    folders = glob.glob(f"{POD_LOGS}/*_*_{uid}") if uid else []
    if not folders:
        return "", ""
    namespace, pod, *_ = os.path.basename(folders[0]).split("_")
    return _label(namespace), _label(pod)


def place(environment: Mapping[str, str], pod_uid: str = "") -> Place | None:
    """The innermost launcher counts: srun often starts one torchrun a host."""
    others = (_launched_place({"MASTER_PORT": "", **environment}, *launcher) for launcher in _LAUNCHERS)
    found = next(filter(None, [_tensorflow_place(environment), *others]), None)
    if found is None or found.is_private:
        return found
    # An operator makes the address from the job's name, which a job in another namespace may have too.
    namespace, _ = _namespace_and_pod(pod_uid)
    return found._replace(group=f"{found.group}@{namespace}") if namespace else found


def _launched_place(environment: Mapping[str, str], rank_name: str, size_name: str, group: str) -> Place | None:
    rank = _number(environment, rank_name, -1)
    size = _number(environment, size_name, 0)
    if rank >= 0 and size > 1 and set(re.findall(r"{(\w+)}", group)) <= environment.keys():
        return Place(_label(group.format_map(environment)), rank, size, "LOCAL_RANK" in environment)
    return None


def tensorflow_task(environment: Mapping[str, str]) -> tuple[str, int, list[str]]:
    """The task's type, its position among those that train, and their addresses."""
    try:
        config = json.loads(environment.get("TF_CONFIG", ""))
        cluster = config["cluster"]
        kind = str(config["task"]["type"])
        index = int(config["task"].get("index", 0))
        addresses = [str(address) for name in ("chief", "master", "worker") for address in cluster.get(name, ())]
        return kind, index + (len(addresses) - len(cluster["worker"]) if kind == "worker" else 0), addresses
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return "", 0, []


def _tensorflow_place(environment: Mapping[str, str]) -> Place | None:
    kind, rank, addresses = tensorflow_task(environment)
    trains = kind in ("chief", "master", "worker") and len(addresses) > 1
    return Place(_label(addresses[0]), rank, len(addresses)) if trains else None


def will_be_restarted(environment: Mapping[str, str]) -> bool:
    allowed = _number(environment, "TORCHELASTIC_MAX_RESTARTS", 0)
    return allowed > _number(environment, "TORCHELASTIC_RESTART_COUNT", 0)


def limit_wall_time(environment: Mapping[str, str]) -> float | None:
    """Slurm sets it from 23.02."""
    return _number(environment, "SLURM_JOB_END_TIME", 0) or None


def was_requeued(environment: Mapping[str, str]) -> bool:
    return _number(environment, "SLURM_RESTART_COUNT", 0) > 0


def granted_gpus(environment: Mapping[str, str]) -> tuple[str, ...]:
    """Indexes or UUIDs. CUDA_VISIBLE_DEVICES is no grant: it often lies about in a shell's profile."""
    indexes = environment.get("SLURM_STEP_GPUS") or environment.get("SLURM_JOB_GPUS", "")
    uuids = re.findall(r"GPU-[0-9a-f-]{36}", environment.get("NVIDIA_VISIBLE_DEVICES", ""))
    return (*filter(_INDEX.fullmatch, indexes.split(",")), *uuids)[:64]
