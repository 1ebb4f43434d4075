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
        "help": "a folder of training logs; without one, tfwatchd finds every training job",
    },
    "path": {"metavar": "PATH", "help": "a folder of runs, or one log: events, CSV, JSON lines, W&B or saved output"},
    "subject": {
        "metavar": "PATH",
        "help": "a trace, a folder that holds one, or a model; loading a model runs its code",
    },
    "job": {"metavar": "JOB", "help": "a pid, a run's path, or a part of a job's name"},
    "which": {
        "metavar": "JOB",
        "nargs": "?",
        "help": "a pid, a run's path, or a part of a job's name (default: all jobs)",
    },
    "id": {"metavar": "ID", "nargs": "?", "default": "", "help": "an incident's id, or the start of it"},
    "file": {"metavar": "FILE", "help": "a recording from tfwatchd incidents ID --export"},
    "words": {"metavar": "-- COMMAND", "nargs": argparse.REMAINDER, "help": "the job, such as python train.py"},
    "shell": {"choices": ["bash", "zsh", "tcsh", "fish"]},
    "--config": {"metavar": "FILE", "help": "a TOML file of settings"},
    "--listen": {"metavar": "HOST:PORT", "help": "where the daemon serves HTTP (default 127.0.0.1:9606)"},
    "--host": {
        "metavar": "HOST[:PORT]",
        "action": "append",
        "help": "ask the daemon of this host, or of each in a list such as gpu-[01-16]; may be repeated",
    },
    "--webhook": {
        "metavar": "URL",
        "action": "append",
        "help": "send alerts to this URL, in the format that its service needs; may be repeated"
        " (TFWATCHD_WEBHOOK keeps it off the command line)",
    },
    "--state-dir": {"metavar": "DIR", "help": "where incidents are stored (default ~/.local/state/tfwatchd/HOST)"},
    "--interval": {"metavar": "SECONDS", "help": "the time between two samples (default 3)"},
    "--json": {"action": "store_true", "help": "print JSON"},
    "--explain": {"action": "store_true", "help": "also show each change of a job's phase, with its checks"},
    "--export": {"metavar": "FILE", "help": "write the incident's recording to a file, for replay or a bug report"},
    "--html": {"metavar": "FILE", "help": "also write the report as a single HTML file"},
    "--restarts": {
        "metavar": "N",
        "type": int,
        "default": 0,
        "help": "after a stall or a crash, run the command again, at most N times",
    },
    "--timeout": {"metavar": "TIME", "help": "give up after this long, such as 8h, and exit with 124"},
    "--for": {"metavar": "TIME", "help": "how long the silence lasts (default 2h)"},
    "--end": {"action": "store_true", "help": "end the job's silence"},
    "--since": {"metavar": "TIME", "default": "7d", "help": "how far back to go, such as 12h or 30d (default 7d)"},
    "--by": {"choices": ["job", "user", "cause"], "default": "job", "help": "how to group the rows (default job)"},
    "--csv": {"action": "store_true", "help": "print CSV"},
    "--against": {"metavar": "PATH", "help": "compare with a second model or trace"},
    "--chrome-trace": {"metavar": "FILE", "help": "also write a trace that Perfetto opens"},
    "--step": {
        "metavar": "N",
        "type": int,
        "help": "use only this step of a trace (default: all steps after the warm-up)",
    },
    "--top": {
        "metavar": "N",
        "type": int,
        "default": 10,
        "help": "the number of rows in each table (default 10; JSON has all rows)",
    },
    "--input": {
        "metavar": "NAME=SHAPE",
        "action": "append",
        "help": "a model's input, such as image=1,224,224,3; may be repeated",
    },
    "--output": {"metavar": "NAME", "action": "append", "help": "a model's output; may be repeated"},
    "--runs": {
        "metavar": "N",
        "type": int,
        "help": "how many times to run a model (default: as many as fit in about 3 s)",
    },
    "--logdir": {"metavar": "DIR", "help": "write a model's graph and trace to this folder, for TensorBoard"},
}
# By name: its purpose, its arguments, and examples.
_COMMANDS = {
    "run": (
        "watch training jobs, serve the page and metrics, and send alerts",
        "logdirs --config --listen --webhook --state-dir --interval",
        ["", "~/runs --webhook https://alerts.example.org/hook"],
    ),
    "exec": (
        "run one job and watch it, without a daemon",
        "--restarts --webhook --config --state-dir words",
        ["-- python train.py", "--restarts 3 -- torchrun --nproc-per-node 8 train.py --resume"],
    ),
    "wait": (
        "wait for a running job to end, and exit with 0 only if it finished",
        "job --timeout --webhook --config --state-dir",
        ["llama-sft && python eval.py", "12345 --timeout 8h"],
    ),
    "status": (
        "show what the daemon sees, or else your jobs under exec",
        "--config --listen --host --json",
        ["", "--json | jq .alerts", "--host 'gpu-[01-16]'"],
    ),
    "top": (
        "show the jobs on a live screen; this also works without a daemon",
        "logdirs --config --listen --host --interval",
        ["", "~/runs"],
    ),
    "explain": (
        "show what each job is doing, and why an alert has or has not fired",
        "which --json --config --listen",
        ["", "llama-sft --json"],
    ),
    "stacks": (
        "show the code that each process of a job is running now",
        "job --json --config --listen",
        ["12345", "llama-sft --json"],
    ),
    "silence": (
        "stop sending one job's alerts for a time, or list the silences",
        "which --for --end --json --config --listen --state-dir",
        ["llama-sft --for 8h", "llama-sft --end", ""],
    ),
    "report": (
        "show how much GPU time was used and lost",
        "--since --by --json --csv --html --config --state-dir --host",
        ["", "--since 30d --by user --html month.html"],
    ),
    "inspect": (
        "report on past runs, from their logs and stored incidents",
        "path --json --html --config --state-dir",
        ["~/runs --html report.html", "slurm-123.out"],
    ),
    "profile": (
        "show what takes the time in a step, from a trace or a model",
        "subject --json --chrome-trace --against --step --top --input --output --runs --logdir",
        ["~/runs/resnet", "timeline.json --chrome-trace step.json", "saved_model/ --against quantized.tflite"],
    ),
    "doctor": (
        "check what tfwatchd can read on this host, and give advice on running jobs",
        "logdirs --config --listen --json",
        [""],
    ),
    "incidents": (
        "list past incidents, or show one with its timeline",
        "id --config --json --export --state-dir",
        ["", "6b2e3417 --export hang.tfwatchd"],
    ),
    "replay": (
        "check a recorded incident again, for example with other settings",
        "file --config --json --explain",
        ["hang.tfwatchd --config patient.toml", "hang.tfwatchd --explain"],
    ),
    "test-alert": (
        "send a test alert to each receiver, and show its answer",
        "--config --webhook",
        ["--config tfwatchd.toml"],
    ),
    "check-config": ("check the settings without starting the daemon", "--config", ["--config tfwatchd.toml"]),
    "demo": ("watch a real TensorFlow job as it trains, waits for input, recovers and hangs", "", [""]),
    "completion": ("print a script that completes commands in a shell", "shell", ["bash >> ~/.bash_completion"]),
}


class _Once(argparse.Action):
    """Stores a value as argparse does, which would keep only the last of two."""

    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: object, flag: str | None = None
    ) -> None:
        given = vars(options).setdefault("given", set())
        if self.dest in given:
            parser.error(f"{flag} is given twice, but takes one value")
        given.add(self.dest)
        setattr(options, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, examples: list[str], **options: Any) -> None:
        epilog = "examples:" + "".join(f"\n  tfwatchd {example}".rstrip() for example in examples)
        super().__init__(
            epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options
        )
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise BadSettings(f"{message}; see {self.prog} --help")


def build(completers: Mapping[str, object] = {}) -> argparse.ArgumentParser:
    """`completers` are by the name that a value has in the help."""
    examples = [f"{name} {_COMMANDS[name][2][0]}" for name in ("exec", "run", "top", "inspect", "doctor")]
    parser = _Parser(
        examples, prog="tfwatchd", description="Tells you when a training job hangs or slows down, and why."
    )
    parser.add_argument("--version", action="version", version=f"tfwatchd {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (purpose, arguments, uses) in _COMMANDS.items():
        description = f"{purpose[0].upper()}{purpose[1:]}."
        examples = [f"{name} {use}" for use in uses]
        command = commands.add_parser(name, help=purpose, description=description, examples=examples)
        for argument in arguments.split():
            action = command.add_argument(argument, **_ARGUMENTS[argument])
            if action.metavar in completers:
                vars(action)["complete"] = completers[str(action.metavar)]
    return parser
