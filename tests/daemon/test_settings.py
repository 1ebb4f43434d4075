import datetime

import pytest

from tfwatchd.core.errors import BadSettings
from tfwatchd.daemon import settings


def load(tmp_path, text, environment=None, **flags):
    (tmp_path / "t.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return settings.load(str(tmp_path / "t.toml"), environment or {}, flags)


def test_flags_beat_variables_and_variables_beat_the_file(tmp_path):
    text = 'interval = 1\nlisten = ":1"\nlog_level = "debug"\n[thresholds]\nstall_seconds = 1\nslow_ratio = 0.2'
    environment = {"TFWATCHD_INTERVAL": "2", "TFWATCHD_LISTEN": "[::1]:2", "TFWATCHD_THRESHOLDS_STALL_SECONDS": "2m"}
    found = load(tmp_path, text, environment, interval="3", listen=None)
    assert (found.interval, found.listen, found.log_level) == (3, ("::1", 2), "debug")
    assert (found.thresholds.stall_seconds, found.thresholds.slow_ratio) == (120, 0.2)


def test_chosen_runs_get_their_own_thresholds_on_top_of_the_general_ones(tmp_path):
    found = load(tmp_path, '[thresholds]\nslow_seconds = 50\n[runs."/rl/*"]\nstall_seconds = "10m"').thresholds
    assert (found.of("/rl/a/b").stall_seconds, found.of("/rl/a/b").slow_seconds) == (600, 50)
    assert found.of("/vision").stall_seconds == 30


def test_a_job_is_chosen_by_its_name_where_no_run_matches(tmp_path):
    found = load(tmp_path, '[runs."/rl/*"]\nkind = "learner"\n[jobs."app.py in *"]\nkind = "Trainer"').thresholds
    assert [found.of(run, "app.py in x").kind for run in ("/rl/a", "/b", "")] == ["learner", "trainer", "trainer"]
    assert found.of("/b", "main.py").kind == ""


def test_paths_are_made_absolute_from_where_they_were_written(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/a")
    assert load(tmp_path, 'logdirs = ["~/runs/", "here"]').logdirs == ("/home/a/runs", str(tmp_path / "here"))
    assert load(tmp_path, "", {"TFWATCHD_LOGDIRS": "/a:/b"}).logdirs == ("/a", "/b")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_file_saved_on_windows_is_read(tmp_path, encoding):
    assert load(tmp_path, 'logdirs = "/训练"\r\ninterval = "5s"\r\n'.encode(encoding)).logdirs == ("/训练",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nintervall = 3", "t.toml: unknown key 'intervall'; did you mean 'interval'?"),
        ("stall_seconds = 3", "t.toml: stall_seconds: it belongs under [thresholds]"),
        ("[thresholds]\ninterval = 3", "thresholds.interval: it belongs above [thresholds]"),
        ("[thresholds]\nintervall = 3", "unknown key 'thresholds.intervall'; did you mean 'interval'?"),
        ("interval = 0", "t.toml: interval: expected a time above zero"),
        ("interval = nan", "expected a time above zero"),
        ("interval = true", "expected a time above zero"),
        ("interval = 30s", "is not valid TOML: Expected newline or end of document after a statement (at line 1"),
        ("\ninterval = 30s\n", 'line 2, column 14); text, a path and a time such as "30s" need quotes'),
        ("logdirs = [~/runs]", "need quotes"),
        ("[[silences]]\nruns = '*'\n[[silences]]\nrun = '*'", "t.toml: silences: number 2: unknown key 'run'"),
        pytest.param("a = " + "[" * 5000, "too deeply", id="nested"),
        ("interval =\u00a03", "it holds no-break spaces or curly quotes"),
        ("listen = 9606", "expected HOST:PORT"),
        ('listen = "a:70000"', "expected HOST:PORT"),
        ("logdirs = [1]", "expected text in quotes, not 1"),
        ('logdirs = "s3://bucket/runs"', "expected a local or mounted path"),
        ('[runs."/a"]\nstal_seconds = 3', """unknown key 'runs."/a".stal_seconds'; did you mean 'stall_seconds'?"""),
        ("progress_pattern = '(step'", "it is no regular expression"),
        ("progress_pattern = '(?P<steps>.)'", "it needs a group such as"),
        ('[jobs."a*"]\nkind = "teacher"', 'jobs."a*".kind: expected one of trainer, learner'),
        ('kind = "trainer"', "t.toml: kind: it belongs in a [runs"),
        ("[runs.rl]\nstall_seconds = 3", "the pattern 'rl' can match no run"),
        ("thresholds = 3", "thresholds must be a table"),
        ("[thresholds]\nslow_ratio = 30", "t.toml: thresholds.slow_ratio: expected a share between 0 and 1"),
        (b"# a\nlogdirs = '\xe9'", "line 2: this is not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(BadSettings) as raised:
        load(tmp_path, text)
    assert message in str(raised.value)


@pytest.mark.parametrize("url", ["hooks.example/s3cret", "ftp://a/s3cret", "http://a:b/s3cret", "http://a/s3cret b"])
def test_a_bad_url_is_refused_without_being_quoted(tmp_path, url):
    with pytest.raises(BadSettings, match="--webhook: expected a URL") as raised:
        load(tmp_path, "", webhook=[url])
    assert "s3cret" not in str(raised.value)


def test_an_unknown_variable_is_an_error_unless_kubernetes_set_it(tmp_path):
    assert load(tmp_path, "", {"TFWATCHD_PORT_9606_TCP": "x", "TFWATCHD_SERVICE_HOST": "x"}) == load(tmp_path, "", {})
    with pytest.raises(BadSettings, match="did you mean 'TFWATCHD_WEBHOOK'"):
        load(tmp_path, "", {"TFWATCHD_WEBHOOKS": "x"})


def test_secrets_come_from_files_variables_and_credentials_and_are_never_shown(tmp_path):
    for name in ("beside", "given"):
        (tmp_path / name).write_text(f"https://hooks.slack.com/services/s3cret-{name}\n")
    text = """
        webhook = [{ file = "beside" }, { credential = "given" }]
        [[receivers]]
        kind = "pagerduty"
        token = { env = "KEY" }
    """
    found = load(tmp_path, text, {"CREDENTIALS_DIRECTORY": str(tmp_path), "KEY": "s3cret-key"})
    assert [(each.name, each.token or each.url.rpartition("/")[2]) for each in found.receivers] == [
        ("slack", "s3cret-beside"),
        ("slack-2", "s3cret-given"),
        ("pagerduty", "s3cret-key"),
    ]
    assert "s3cret" not in repr(found)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[receivers]\nurl = "http://a"', "write [[receivers]] above each"),
        ('[[receivers]]\nname = "a"', "number 1: expected either a url or a command"),
        (
            '[[receivers]]\nurl = "http://a"\nseverity = "critical"',
            "unknown key 'severity'; did you mean 'severities'?",
        ),
        ('[[receivers]]\nurl = "http://a"\nalerts = ["Stalled"]', "did you mean 'TrainingStalled'?"),
        ('[[receivers]]\nurl = "http://a"\nkind = "slak"', "did you mean 'slack'?"),
        ('[[receivers]]\nurl = { file = "nowhere" }', "nowhere: No such file"),
        ('[[receivers]]\nurl = { env = "UNSET" }', "the variable UNSET is not set"),
        ('[[receivers]]\ncommand = "scancel 1"', "expected a program and its arguments"),
        ('[[receivers]]\ncommand = ["/no/such"]', "there is no program '/no/such'"),
        ('[[receivers]]\nurl = "http://a"\nname = "x"\n[[receivers]]\nurl = "http://b"\nname = "x"', "'x' is taken"),
        ('webhook = "https://events.pagerduty.com/v2/enqueue"', "PagerDuty needs its integration key"),
        ("[[silences]]", "an empty one would silence everything"),
        ('[[silences]]\nruns = "scratch"', "can match no run"),
        ('[[silences]]\nruns = "*"\nuntil = "monday"', "expected a date or a time without quotes"),
    ],
)
def test_a_mistake_in_a_receiver_or_a_silence_is_named(tmp_path, text, message):
    with pytest.raises(BadSettings) as raised:
        load(tmp_path, text)
    assert message in str(raised.value)


def test_a_command_does_not_read_the_secrets_that_it_does_not_need(tmp_path):
    (tmp_path / "t.toml").write_text(
        'bearer_token = "a"\nheartbeat = { file = "x" }\n[[receivers]]\nurl = { file = "x" }'
    )
    found = settings.load(str(tmp_path / "t.toml"), {"TFWATCHD_WEBHOOK": "bad"}, {}, secrets=settings.CREDENTIALS)
    assert (found.bearer_token, found.heartbeat, found.receivers) == ("a", "", ())


@pytest.mark.parametrize("until", ["2027-01-31", "2027-01-31T08:00:00", "2027-01-31T08:00:00+02:00"])
def test_a_silence_ends_in_local_time_unless_it_has_an_offset(tmp_path, until):
    (silence,) = load(tmp_path, f"[[silences]]\nuntil = {until}").silences
    assert silence.until_wall_time == datetime.datetime.fromisoformat(until).timestamp()
