"""What cgroup paths, environments, command lines and mount tables say. Kubernetes and MPI are only read from these."""

import json
import os
import threading
import weakref

import pytest

from tfwatchd.core.frame import Purpose
from tfwatchd.sources.jobs import identities, schedulers
from tfwatchd.sources.linux import mounts, processes
from tfwatchd.sources.linux.mounts import Mount

ID, UID = "3f5a9c1b7d2e" + "0" * 52, "6b1c0f0e-8d5a-4f0b-9a57-0c1d2e3f4a5b"
IN_A_POD = {"pod": "trainer-0", "pod_uid": UID, "container": ID[:12], "unverified": "pod"}
OWN = "/user.slice/user-1000.slice/user@1000.service/app.slice"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/slurm/uid_1000/job_77/step_0/task_3", {"slurm_job": "77"}),
        ("/system.slice/gpu7_slurmstepd.scope/job_77/step_batch/user/task_0", {"slurm_job": "77"}),
        (f"/kubepods/burstable/pod{UID}/{ID}", IN_A_POD),
        (f"/kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/cri-containerd-{ID}.scope", IN_A_POD),
        (f"/system.slice/docker-{ID}.scope", {"container": ID[:12]}),
        ("/system.slice/train@resnet.service", {"unit": "train@resnet.service"}),
        (f"{OWN}/sweep.service", {"unit": "sweep.service", "unverified": "unit"}),
        (f"{OWN}/slurm.scope/job_5", {"slurm_job": "5", "unverified": "slurm_job"}),
        (f"{OWN}/docker-{ID}.scope", {"container": ID[:12], "unverified": "container"}),
        ("/system.slice/slurmstepd.scope/job_77/step_0/user/task_0/job_5", {"slurm_job": "77"}),
        ("/user.slice/user-1000.slice/user@1000.service/app.slice/tmux-spawn-1.scope", {}),
        ("/user.slice/user-1000.slice/session-4.scope", {}),
    ],
)
def test_a_cgroup_names_the_job(path, expected):
    assert schedulers.owner("ada", f"0::{path}\n", {"HOSTNAME": "trainer-0"}).labels == {"user": "ada", **expected}


def test_an_opaque_slurm_cgroup_falls_back_on_the_environment_which_stays_text():
    owner = schedulers.owner(
        "", "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0\n", {"SLURM_JOB_ID": "7\n\x1b"}
    )
    assert owner.labels == {"slurm_job": "7\\n\\x1b", "unverified": "slurm_job"}


def test_slurms_own_daemon_overrules_the_environment():
    assert schedulers.owner("", "0::/\n", {"SLURM_JOB_ID": "7"}, step_job="77").labels == {"slurm_job": "77"}


def test_the_kubelet_names_a_pod_whose_host_name_differs(tmp_path, monkeypatch):
    (tmp_path / f"default_trainer-0-x7k2p_{UID}").mkdir()
    monkeypatch.setattr(schedulers, "POD_LOGS", tmp_path)
    owner = schedulers.owner("", f"0::/kubepods/pod{UID}/{ID}\n", {"HOSTNAME": "trainer-0"})
    assert (owner.pod, owner.unverified) == ("trainer-0-x7k2p", "")


def tf_config(kind, index):
    cluster = {"chief": ["a:1"], "worker": ["b:1", "c:1"], "ps": ["d:1"]}
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})}


SRUN = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0"}
TORCH = {"RANK": "9", "WORLD_SIZE": "16", "MASTER_ADDR": "a", "MASTER_PORT": "29500"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (SRUN, ("slurm-77.0", 1, 2)),
        (SRUN | TORCH, ("a:29500", 9, 16)),
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4", "PMIX_NAMESPACE": "{x}"}, ("mpi-{x}", 3, 4)),
        (SRUN | {"JAX_COORDINATOR_ADDRESS": "a:1", "JAX_PROCESS_ID": "2", "JAX_NUM_PROCESSES": "4"}, ("a:1", 2, 4)),
        (tf_config("chief", 0), ("a:1", 0, 3)),
        (tf_config("worker", 1), ("a:1", 2, 3)),
        (tf_config("ps", 0), None),
        (TORCH | {"WORLD_SIZE": "1"}, None),
        (TORCH | {"RANK": "\u0663"}, None),
        *(({"TF_CONFIG": text}, None) for text in ("{", "[]", "[" * 10**5, '{"cluster": 1, "task": {"type": 2}}')),
    ],
)
def test_a_launchers_variables_give_a_place(environment, expected):
    place = schedulers.place(environment)
    assert (place and place[:3]) == expected


def test_a_pods_group_has_its_namespace(tmp_path, monkeypatch):
    monkeypatch.setattr(schedulers, "POD_LOGS", tmp_path)
    assert schedulers.place(TORCH, UID).group == "a:29500"
    (tmp_path / f"vision_trainer-0_{UID}").mkdir()
    assert schedulers.place(TORCH, UID).group == "a:29500@vision"
    assert schedulers.place(TORCH | {"MASTER_ADDR": "localhost"}, UID).is_private
    assert schedulers.place(SRUN, UID).may_be_independent


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python -m ipykernel_launcher -f /run/kernel-1.json", Purpose.NOTEBOOK),
        ("python -X frozen_modules=off -m ipykernel_launcher -f k.json", Purpose.NOTEBOOK),
        ("python /ext/libs/debugpy/adapter/../../debugpy --connect 1 train.py", Purpose.DEBUGGER),
        ("python -m pdb train.py", Purpose.DEBUGGER),
        ("ray::PPO.train", Purpose.LEARNER),
        ("ray::RayTrainWorker", Purpose.TRAINER),
        ("ray::TrainController.run", Purpose.OTHER),
        ("python train_x_ray.py", Purpose.TRAINER),
        ("python train_pdb.py pdb", Purpose.TRAINER),
        ("python train_marimo.py", Purpose.TRAINER),
        ("python /venv/bin/marimo edit", Purpose.NOTEBOOK),
        ("python -u train_ppo.py", Purpose.LEARNER),
        ("python /home/server/notebooks/train_and_evaluate.py", Purpose.TRAINER),
        ("python main.py fit", Purpose.TRAINER),
        ("python /bin/vllm serve", Purpose.SERVER),
        ("python main.py --data /srv/server --name eval", Purpose.SCRIPT),
        ("python main.py --mode server", Purpose.SCRIPT),
        ("python retrieval.py", Purpose.SCRIPT),
    ],
)
def test_a_command_line_gives_a_purpose(command, expected):
    assert identities.purpose_of(command.split()) is expected


def test_a_process_whose_memory_is_locked_costs_only_its_own_identity(monkeypatch):
    unlocked, read = threading.Event(), identities._read
    monkeypatch.setattr(identities, "_read", lambda stat: (stat.pid == os.getppid() and unlocked.wait(), read(stat))[1])
    known, stuck, own = identities.Identities(), processes.read_stat(os.getppid()), processes.read_stat(os.getpid())
    threads = threading.active_count()
    assert [known.of(stuck), known.of(stuck), threading.active_count()] == [None, None, threads + 1]
    assert known.of(own).uid == os.getuid()
    unlocked.set()


HOST = [Mount("8:1", "/", "/", "ext4", ""), Mount("8:2", "/", "/data", "xfs", ""), Mount("0:9", "/", "/var/o", "", "")]


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        ([Mount("0:9", "/", "/", "", ""), Mount("8:2", "/ada/runs", "/logs", "", "")], HOST, "/data/ada/runs/a"),
        ([Mount("8:1", "/", "/", "", "")], HOST, "/logs/a"),
        ([Mount("0:9", "/", "/", "", "")], HOST, None),
        ([Mount("0:7", "/", "/logs", "", "")], HOST, None),
        ([Mount("8:1", "/tmp/x", "/logs", "", "")], [*HOST, Mount("0:5", "/", "/tmp", "", "")], None),
    ],
    ids=["a volume", "the same root", "its overlay", "a private tmpfs", "hidden from us"],
)
def test_a_containers_path_is_found_in_our_mounts(theirs, ours, expected):
    assert mounts.translate("/logs/a", theirs, ours) == expected


def test_the_ended_are_forgotten_and_the_living_are_not_read_again():
    known, own = identities.Identities(), processes.read_stat(os.getpid())
    first = known.of(own)

    ended = [weakref.ref(known.of(own._replace(start_ticks=ticks))) for ticks in range(200)]

    assert known.of(own) is first
    assert sum(each() is not None for each in ended) < 50


@pytest.mark.parametrize(
    ("session", "name"),
    [
        ("/home/ada/sft/llama.ipynb", "llama.ipynb in sft"),
        ("llama-jvsc-3f2a91c0-77aa-4c1e-b0de-5d1c.ipynb", "llama.ipynb in sft"),
        ("sft/34361149-e3d8-4dbc", "notebook in sft"),
        ("", "notebook in sft"),
    ],
)
def test_a_kernel_is_named_after_its_notebook(session, name):
    assert identities.kernel_name({"JPY_SESSION_NAME": session}, "/home/ada/sft") == name
