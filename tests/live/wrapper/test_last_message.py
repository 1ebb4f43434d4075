"""Each way to end gives a person one true message, and `wait` the right status."""

import html
import re
import signal
import sys
import time

from tests.support.rig import REPOSITORY, TFWATCHD, patched

JOB = [sys.executable, "-S", REPOSITORY / "tests/trainers/ends.py"]
CRASH = r"Where: KeyError in <module> \(ends.py:\d+\)\. Log: \S+\.log"
AT_8990 = r"at step 8,990 of 20,000 \(45%\), after \d+ s"
AT_THE_END = r"at step 20,000 of 20,000 \(100%\), after \d+ s"
SOMEWHERE = r"at step [\d,]+ of 20,000 \(\d+%\), after \d+ s"
SAID = {
    "finishes": rf"finished {AT_THE_END}\.\nLog: \S+\.log\nLast loss 0.25\.",
    "stops_early": rf"stopped early {AT_8990}\.\nLog: \S+\nLast loss 1.84\.",
    "diverges": rf"ended with a NaN loss {AT_THE_END}\.\nLog: \S+\nThe loss was not finite from step [\d,]+\.",
    "crashes": rf"died {AT_8990}: an error\.\n{CRASH}\nLast loss 1.84\.",
    "is_killed": rf"died {SOMEWHERE}: killed by SIGKILL\.",
    "is_cancelled": rf"was stopped {SOMEWHERE}: SIGTERM or a hangup\.",
    "saves_on_sigterm": rf"was stopped {SOMEWHERE}",
}
QUICK = ("finishes", "diverges", "crashes")


def in_its_folder(rig, name, command):
    (rig.folder / name).mkdir()
    return rig.spawn(name, command, cwd=rig.folder / name)


def chat_settings(rig):
    path = rig.folder / "chat.toml"
    path.write_text(f'[[receivers]]\nkind = "slack"\nurl = "{rig.receiver.url}"\n')
    return path


def read_in_chat(rig, name):
    texts = ["\n".join(block["text"]["text"] for block in each["blocks"][:-1]) for each in rig.receiver.messages]
    return [html.unescape(text) for text in texts if f" in {name} on " in text]


def wait_until_watched(rig, names):
    """Its account is stored once it is seen to be a job."""
    rig.wait(lambda: all(f' in {name}"' in rig.tfwatchd("report", "--json").stdout for name in names), 90)


def test_under_exec_each_ending_is_one_true_message_in_chat(rig):
    wrapped = [TFWATCHD, "exec", "--config", chat_settings(rig), "--"]
    jobs = {how: in_its_folder(rig, how, [*wrapped, *JOB, how]) for how in SAID}
    said = SAID | {f"quick_{how}": SAID[how] for how in QUICK}
    jobs |= {f"quick_{how}": in_its_folder(rig, f"quick_{how}", [*wrapped, *JOB, how, "quick"]) for how in QUICK}
    (rig.folder / "broken.py").write_text("import no_such_module\n")
    jobs["at_once"] = in_its_folder(rig, "at_once", [*wrapped, sys.executable, rig.folder / "broken.py"])
    said["at_once"] = r"died after \d+ s: a missing module\.\nWhere: ModuleNotFoundError in <module> \(broken.py:1\)"
    wait_until_watched(rig, SAID)
    for how in SAID:
        (rig.folder / how / "end").touch()
    for how in ("is_cancelled", "saves_on_sigterm"):
        jobs[how].send_signal(signal.SIGTERM)
    for job in jobs.values():
        job.wait(60)

    chat = {name: read_in_chat(rig, name) for name in said}
    print(*(text for texts in chat.values() for text in texts), sep="\n\n")
    assert {name: len(texts) for name, texts in chat.items()} == dict.fromkeys(said, 1)
    assert {name: text for name, (text,) in chat.items() if not re.search(said[name], text, re.DOTALL)} == {}
    assert len(rig.receiver.messages) == len(said)
    assert not re.search("\u2705|Resolved|a secret|Time lost", str(chat))


def test_a_launcher_that_outlives_its_trainer_is_no_second_job(rig):
    lingers = "import subprocess, sys, time; sum(range(10**7)); subprocess.run(sys.argv[1:]); time.sleep(12)"
    (settings := chat_settings(rig)).write_text("interval = 0.5\n" + settings.read_text())
    command = [TFWATCHD, "exec", "--config", settings, "--", sys.executable, "-c", lingers, *JOB, "finishes"]
    job = in_its_folder(rig, "launched", command)
    rig.wait(lambda: "ends.py in launched" in rig.tfwatchd("report", "--json").stdout, 90)
    (rig.folder / "launched/end").touch()
    assert job.wait(60) == 0

    (text,) = read_in_chat(rig, "launched")
    assert re.search(SAID["finishes"], text)


def test_under_exec_slurms_own_line_says_why_the_job_was_stopped(rig):
    rig.environment |= {"SLURM_JOB_ID": "77"}
    (folder := rig.folder / "batch").mkdir()
    with open(folder / "slurm-77.out", "a", buffering=1) as output:
        command = [TFWATCHD, "exec", "--config", chat_settings(rig), "--", *JOB, "is_cancelled"]
        job = rig.spawn("batch", command, cwd=folder, stdout=output, stderr=output)
        wait_until_watched(rig, ["batch"])
        now = time.strftime("%Y-%m-%dT%H:%M:%S")
        print(f"slurmstepd: error: *** JOB 77 ON gpu-07 CANCELLED AT {now} DUE TO TIME LIMIT ***", file=output)
    job.send_signal(signal.SIGTERM)
    job.wait(60)

    (text,) = read_in_chat(rig, "batch")
    assert re.search(rf"was stopped {SOMEWHERE}: Slurm's time limit", text)


def test_wait_gives_each_status_and_leaves_the_job_alone(rig):
    jobs = {how: in_its_folder(rig, how, [*JOB, how]) for how in (*QUICK, "is_cancelled")}
    jobs["script"] = in_its_folder(rig, "script", ["sh", "-c", '"$@"; true', "sh", *JOB, "finishes"])
    jobs["no_job"] = in_its_folder(rig, "no_job", ["sh", "-c", "until [ -e end ]; do sleep 0.2; done; exit 3"])
    waits = {}
    for name, job in jobs.items():
        command = [
            TFWATCHD,
            "wait",
            str(job.pid),
            "--config",
            chat_settings(rig),
            "--state-dir",
            rig.folder / f"{name}-state",
        ]
        waits[name] = rig.spawn(f"wait-{name}", command)
    impatient = rig.spawn("impatient", [TFWATCHD, "wait", str(jobs["finishes"].pid), "--timeout", "12s"])
    assert impatient.wait(60) == 124
    assert "still runs after 12 s" in rig.output("impatient")
    assert ({job.poll() for job in (*jobs.values(), *waits.values())}, rig.receiver.messages) == ({None}, [])

    for name in jobs:
        (rig.folder / name / "end").touch()
    jobs["is_cancelled"].send_signal(signal.SIGTERM)
    for job in jobs.values():
        job.wait(60)
    statuses = {name: wait.wait(60) for name, wait in waits.items()}
    print(*(rig.output(f"wait-{name}") for name in jobs), sep="\n")
    assert statuses == dict.fromkeys(jobs, 1) | {"finishes": 0, "script": 0}
    for how in (*QUICK, "is_cancelled"):
        assert re.search(SAID[how], rig.output(f"wait-{how}"), re.DOTALL)
    assert len(rig.receiver.messages) == len(jobs)
    assert rig.tfwatchd("wait", str(jobs["finishes"].pid)).returncode == 2


def test_an_ending_that_cannot_be_seen_is_not_a_finish(rig):
    old_kernel = patched("import tfwatchd.sources.linux.exits as e", "e.Exits.status = lambda *_: e.Missing('old')")
    job = in_its_folder(rig, "job", ["sh", "-c", "until [ -e end ]; do sleep 0.2; done"])
    wait = rig.spawn("wait", [*old_kernel, "wait", str(job.pid)])
    rig.wait(lambda: any(rig.folder.glob("state/**/state.db")), 60)
    (rig.folder / "job" / "end").touch()
    assert (job.wait(60), wait.wait(60)) == (0, 1)
    assert "how it ended could not be seen" in rig.output("wait")


def test_after_a_restart_the_chat_and_the_terminal_say_the_same(rig):
    settings = chat_settings(rig)
    script = 'if [ -e again ]; then exec "$@" finishes; else touch again; exec "$@" crashes; fi'
    command = [TFWATCHD, "exec", "--config", settings, "--restarts", "1", "--", "sh", "-c", script, "sh", *JOB]
    job = in_its_folder(rig, "twice", command)
    wait_until_watched(rig, ["twice"])
    (rig.folder / "twice/end").touch()
    assert job.wait(90) == 0
    (said,) = re.findall(r"finished .*after \d+ s and 1 restart\.", rig.output("twice"))
    assert said in "".join(read_in_chat(rig, "twice"))
