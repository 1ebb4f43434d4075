"""Who writes a console that several processes may write."""

import psutil

from tfwatchd.sources.linux import processes
from tfwatchd.sources.runs.finding.authors import Authors, Claim


def test_a_launcher_that_prints_a_banner_and_then_relays_is_not_the_writer(tmp_path, python):
    launcher, path, authors = python(), str(tmp_path / "out"), Authors()
    launcher.run(f"out = open({path!r}, 'w', 1)")
    claims = {path: Claim([stat := processes.read_stat(launcher.pid)], is_console=True)}
    authors.poll(claims, {})
    launcher.run("print('banner', file=out)")
    assert authors.poll(claims, {}) == {path: (stat,)}
    with open(path, "a") as relayed:
        print("step 1 loss 2", file=relayed)
    assert authors.poll(claims, {}) == {path: ()}


def test_a_worker_that_answers_its_trainer_is_no_second_writer(tmp_path, python):
    trainer, path, authors = python(), str(tmp_path / "out"), Authors()
    trainer.run(f"import subprocess; out = open({path!r}, 'w', 1)")
    trainer.run("worker = subprocess.Popen('cat', stdin=-1, stdout=-1, bufsize=0)")
    stats = [processes.read_stat(pid) for pid in (trainer.pid, psutil.Process(trainer.pid).children()[0].pid)]
    claims = {path: Claim(stats, is_console=True)}
    for step in range(3):
        authors.poll(claims, {})
        trainer.run(f"worker.stdin.write(b'?'); worker.stdout.read(1); print('step {step} loss 2', file=out)")
    assert authors.poll(claims, {}) == {path: (stats[0],)}
