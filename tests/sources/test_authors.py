"""Who writes a console that several processes may write."""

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
