"""What --host takes, and flags that are given twice."""

import pytest

from tests.support.commands import tfwatchd
from tfwatchd.cli import host_lists, parser
from tfwatchd.core.errors import BadSettings


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (["gpu-[08-10]"], "gpu-08:9606 gpu-09:9606 gpu-10:9606"),
        (["a[1,3-4],b7", "c:80"], "a1:9606 a3:9606 a4:9606 b7:9606 c:80"),
        (["r[1-2]n[9-10].lab:1"], "r1n9.lab:1 r1n10.lab:1 r2n9.lab:1 r2n10.lab:1"),
        (["10.0.0.[1-2],10.0.0.3:[7,9]"], "10.0.0.1:9606 10.0.0.2:9606 10.0.0.3:7 10.0.0.3:9"),
        (["::1,[fd00::2],[fd00::3]:80", "[::4]:[1-2]"], "[::1]:9606 [fd00::2]:9606 [fd00::3]:80 [::4]:1 [::4]:2"),
        (["a, a:9606", "a"], "a:9606"),
    ],
)
def test_a_list_is_expanded_as_slurm_does(lists, expected):
    assert " ".join(map(str, host_lists.addresses(lists, 9606).values())) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((text, "expected HOST") for text in ("", "a,,b", "a[", "a[]", "a[1-]", "a[x]", "a[[1]]", "a]", "a b", "%s")),
        *((text, "expected HOST") for text in (":80", "a:", "a:70000", "http://a", "a\x1b[2J", "a..b", "[1" * 9000)),
        ("a[3-1]", "the range 3-1 runs backwards"),
        ("a[1-257]", "more than 256 hosts"),
        ("a" + "[0-999999999]" * 50, "more than 256 hosts"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_bad_list_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        host_lists.addresses([text], 9606)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("status --host 127.0.0.[", "--host: expected HOST"),
        ("status --host 127.0.0.1:0 --listen 127.0.0.1:0", "does not go with --listen"),
        ("report --host 127.0.0.1:0 --state-dir a", "does not go with --listen, --state-dir"),
        ("status --listen 127.0.0.1:0 --listen=127.0.0.2:0", "--listen is given twice"),
        ("report --state-dir a --state-dir b", "--state-dir is given twice"),
        ("report --since 7d --since 7d", "--since is given twice"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(command, words):
    status, out, errors = tfwatchd(*command.split())
    assert (status, out, errors.count("\n"), words in errors) == (2, "", 1, True)


def test_no_flag_of_any_command_loses_a_value():
    [commands] = parser.build()._subparsers._group_actions
    refused = set()
    for command in commands.choices.values():
        for action in command._actions:
            if action.option_strings and action.nargs != 0:
                values = list(action.choices or "12")[:2]
                flag = action.option_strings[0]
                try:
                    options = command.parse_args([flag, values[0], flag, values[1]])
                except BadSettings as error:
                    refused.add((flag, "given twice" in str(error)))
                    continue
                assert getattr(options, action.dest) == values
    assert {flag for flag, is_twice in refused if not is_twice} <= {"--webhook", "--input", "--output"}
    assert ("--config", True) in refused


def test_the_flags_of_a_job_under_exec_are_its_own():
    words = ["--", "train", "--config", "a", "--config", "b"]
    assert parser.build().parse_args(["exec", "--config", "c", *words]).words == words
