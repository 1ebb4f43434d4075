"""The commands, their flags and their help."""

import argparse
from collections.abc import Mapping
from typing import Any, NoReturn

from tfwatchd import __version__
from tfwatchd.core.errors import BadSettings

_ARGUMENTS: dict[str, dict[str, Any]] = {
    "logdirs": {
        "metavar": "LOGDIR",
        "nargs": "*",
        "help": "a folder of training logs; with none, every training job is found",
    },
    "path": {"metavar": "PATH", "help": "a folder of runs, or one log: events, CSV, JSON lines, W&B or output"},
    "subject": {
        "metavar": "PATH",
        "help": "a trace, a folder of logs with one, or a model; loading a model runs its code",
    },
    "job": {"metavar": "JOB", "help": "a pid, a run's path, or a part of a job's name"},
    "which": {"metavar": "JOB", "nargs": "?", "help": "a pid, a run's path, or a part of a job's name; by default all"},
    "id": {"metavar": "ID", "nargs": "?", "help": "an incident's id, or the start of it"},
    "file": {"metavar": "FILE", "help": "what incidents --export wrote"},
    "words": {"metavar": "-- COMMAND", "nargs": argparse.REMAINDER, "help": "the job, such as python train.py"},
    "shell": {"choices": ["bash", "zsh", "tcsh", "fish"]},
    "--config": {"metavar": "FILE", "help": "a TOML file of settings"},
    "--listen": {"metavar": "HOST:PORT", "help": "where the daemon serves HTTP (default 127.0.0.1:9606)"},
    "--webhook": {
        "metavar": "URL",
        "action": "append",
        "help": "where alerts go; the URL decides the format; may be repeated",
    },
    "--state-dir": {"metavar": "DIR", "help": "where incidents are kept (default ~/.local/state/tfwatchd/HOST)"},
    "--interval": {"metavar": "SECONDS", "help": "the time between two samples (default 3)"},
    "--json": {"action": "store_true", "help": "print JSON"},
    "--explain": {"action": "store_true", "help": "also show each change of a job's phase, with its checks"},
    "--export": {"metavar": "FILE", "help": "write its recording, for replay or a bug report"},
    "--html": {"metavar": "FILE", "help": "also write one page that needs no other file"},
    "--restarts": {
        "metavar": "N",
        "type": int,
        "default": 0,
        "help": "after a stall or a crash, run the command again, at most N times",
    },
    "--for": {"metavar": "TIME", "help": "how long the silence lasts (default 2h)"},
    "--end": {"action": "store_true", "help": "end the job's silence"},
    "--since": {"metavar": "TIME", "default": "7d", "help": "how far back to go, such as 12h or 30d (default 7d)"},
    "--by": {"choices": ["job", "user", "cause"], "default": "job", "help": "what a row is (default job)"},
    "--csv": {"action": "store_true", "help": "print CSV"},
    "--against": {"metavar": "PATH", "help": "a second model or trace: show what changed"},
    "--chrome-trace": {"metavar": "FILE", "help": "also write a trace that Perfetto opens"},
    "--step": {"metavar": "N", "type": int, "help": "only this step of a trace (default: all after the warm-up)"},
    "--top": {"metavar": "N", "type": int, "default": 10, "help": "the rows of each table (default 10; JSON has all)"},
    "--input": {"metavar": "NAME=SHAPE", "action": "append", "help": "a model's input, such as image=1,224,224,3"},
    "--output": {"metavar": "NAME", "action": "append", "help": "a model's output; may be repeated, as may --input"},
    "--runs": {"metavar": "N", "type": int, "help": "how often a model is timed (default: for about 3 s)"},
    "--logdir": {"metavar": "DIR", "help": "write a model's graph and trace there, for TensorBoard"},
}
# By name: its purpose, its arguments, and examples.
_COMMANDS = {
    "run": (
        "watch training jobs, serve the page and metrics, and send alerts",
        "logdirs --config --listen --webhook --state-dir --interval",
        ["", "~/runs --webhook https://alerts.example.org/hook"],
    ),
    "exec": (
        "run one job under a watcher of its own, with no daemon",
        "--restarts --webhook --config --state-dir words",
        ["-- python train.py", "--restarts 3 -- torchrun --nproc-per-node 8 train.py --resume"],
    ),
    "status": ("show what the running daemon sees", "--config --listen --json", ["", "--json | jq .alerts"]),
    "top": (
        "show the same live; with no daemon, watch by itself",
        "logdirs --config --listen --interval",
        ["", "~/runs"],
    ),
    "explain": (
        "show what each job is doing, and why an alert has or has not fired",
        "which --json --config --listen",
        ["", "llama-sft --json"],
    ),
    "stacks": (
        "show where a job's processes are now, with equal stacks grouped",
        "job --json --config --listen",
        ["12345", "llama-sft --json"],
    ),
    "silence": (
        "stop one job's alerts from being sent, or list the silences",
        "which --for --end --json --config --listen --state-dir",
        ["llama-sft --for 8h", "llama-sft --end", ""],
    ),
    "report": (
        "show where GPU time went",
        "--since --by --json --csv --html --config --state-dir",
        ["", "--since 30d --by user --html month.html"],
    ),
    "inspect": (
        "report on past runs from their logs",
        "path --json --html",
        ["~/runs --html report.html", "slurm-123.out"],
    ),
    "profile": (
        "show where a step's time goes, from a trace or a model",
        "subject --json --chrome-trace --against --step --top --input --output --runs --logdir",
        ["~/runs/resnet", "timeline.json --chrome-trace step.json", "saved_model/ --against quantized.tflite"],
    ),
    "doctor": ("check what this host lets it see, and look over live jobs", "logdirs --config --listen --json", [""]),
    "incidents": (
        "list past incidents, or tell one as a timeline",
        "id --config --json --export --state-dir",
        ["", "6b2e3417 --export hang.tfwatchd"],
    ),
    "replay": (
        "run a recording through the rules again",
        "file --config --json --explain",
        ["hang.tfwatchd --config patient.toml", "hang.tfwatchd --explain"],
    ),
    "test-alert": (
        "send a test to each receiver, and show its answer",
        "--config --webhook",
        ["--config tfwatchd.toml"],
    ),
    "check-config": ("check the settings, and start nothing", "--config", ["--config tfwatchd.toml"]),
    "demo": ("watch a real TensorFlow job run well, starve, recover and hang", "", [""]),
    "completion": ("print a script that completes commands in a shell", "shell", ["bash >> ~/.bash_completion"]),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, examples: list[str], **options: Any) -> None:
        epilog = "examples:" + "".join(f"\n  tfwatchd {each}".rstrip() for each in examples)
        super().__init__(
            epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options
        )

    def error(self, message: str) -> NoReturn:
        raise BadSettings(f"{message}; see {self.prog} --help")


def build(completers: Mapping[str, object] | None = None) -> argparse.ArgumentParser:
    """`completers` are by the name that a value has in the help."""
    examples = [f"{name} {_COMMANDS[name][2][0]}" for name in ("exec", "run", "top", "inspect", "doctor")]
    parser = _Parser(
        examples, prog="tfwatchd", description="Tells you when a training job is stuck or starved, and why."
    )
    parser.add_argument("--version", action="version", version=f"tfwatchd {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (purpose, arguments, uses) in _COMMANDS.items():
        description, examples = f"{purpose[0].upper()}{purpose[1:]}.", [f"{name} {each}" for each in uses]
        command = commands.add_parser(name, help=purpose, description=description, examples=examples)
        for each in arguments.split():
            action = command.add_argument(each, **_ARGUMENTS[each])
            if completers and action.metavar in completers:
                vars(action)["complete"] = completers[str(action.metavar)]
    return parser
