"""What a tag means. Scopes, case and punctuation vary by writer, so tags are matched by their words."""

import re

from tfwatchd.core.frame import Meaning, Role

_QUEUE = re.compile(r"fraction_(over_\d+_)?of_\d+_full(_\d+)?$|(^|/)queue_fill(_ratio)?$")
_FILE_NAME_QUEUE = re.compile(r"input_producer|filenames?|file_names?")
_EVALUATION = re.compile(r"(^| )(val|valid|validation|eval|evaluation|test|dev)( |$)")
_COUNTS_SAMPLES = re.compile(r" (vs|by) (samples|tokens|examples)$|^train samples ")
_REINFORCEMENT = re.compile(
    r"(^| )(rollouts?|(ep|episode|episodic) (rew|returns?|len|length)|rewards?"
    r"|(policy|actor|critic) (gradient )?loss)( |$)"
)
# Preference tuning and reward models log rewards too, and wait for no rollouts.
_PREFERENCES = re.compile(r"rewards? (chosen|rejected|accurac|margin)")
# In the lower-case words of a tag or of a printed line.
MOVING_TARGET = re.compile(
    r"(?<![a-z])(gan|discriminator|critic|actor|policy|adv|adversarial|episod(es?|ic)|rollouts?|ep.(rew|returns?|len)"
    r"|rewards?(?!.(chosen|rejected|acc|marg))"
    r"|(d|g|q|td|dis|disc|gen|generator|value)[ _]?loss|(loss|err)[ _/]?(d|g|dis|disc|gen|generator))(?![a-z])"
)
_ROLES = (
    (Role.STEP_RATE, r"(^| )(global step sec|steps per sec(ond)?)$"),
    (Role.DATA_SECONDS, r"(^| )(data (load(ing)? )?time|time data|data loading( s)?|batch generator time)$"),
    (Role.STEP_SECONDS, r"^(train )?time$|(^| )((step|batch|iter|iteration) time|time (step|batch)|end to end( s)?)$"),
    (Role.STEP_SECONDS, r"(^| )step (time seconds|timing( in s)?)$"),
    (Role.OTHER, r"loss (scale|scaler|weight|coef|time)|(^| )(best|min) "),  # may be infinite by design
    (Role.GRADIENT_NORM, r"(^| )(grad|grads|gradient|gradients) ?(2 0 )?norm|(^| )gnorm"),
    (Role.LOSS, r"loss(es)?(?![a-z])|(^| )loss|cross entropy|(^| )(cost|nll)$"),
    (Role.ACCURACY, r"accuracy|(^| )acc\d*( |$)"),
    (Role.LEARNING_RATE, r"learning ?rate|(^| )lr( |$)"),
)
_PROBE = re.compile(
    r"(?:^|/)tfwatchd/(input_wait_ratio$|input_wait_seconds$|(?:phase|empty_queue|stopped_runner)(?=/))"
)
_MONITOR = re.compile(
    r"^((sys|system|hardware|resources?|monitor)|(gpus?|cpus?|cuda|ram|mem|memory|disk)\d*) "
    r"|(^| )((gpu|cpu) ?\d* (load|util\w*|usage|percent|temp\w*|power\w*|mem\w*)|devicestatsmonitor)( |$)"
)
# The console's own tags. No writer's tag begins with a space.
BAR = " bar"
LINE = " line"
WORK = " work"
_CONSOLE = {BAR: Role.STEP, LINE: Role.STEP, WORK: Role.WORK}
_PATTERNS = [(role, re.compile(pattern)) for role, pattern in _ROLES]


def meaning_of(tag: str) -> Meaning:
    if tag in _CONSOLE:
        return Meaning(_CONSOLE[tag])
    if probe := _PROBE.search(tag):
        return Meaning(Role.BLOCKED_SECONDS if probe[1] == "input_wait_seconds" else Role(probe[1]))
    lowered = tag.lower()
    words = " ".join(re.findall(r"[^\W_]+", lowered))
    evaluation = bool(_EVALUATION.search(words))
    if _QUEUE.search(lowered):
        return Meaning(Role.QUEUE_FILL, evaluation, queue_rank=_queue_rank(lowered))
    # tensorboardX writes "(%)" as "___".
    if lowered.endswith(("data_loading(%)", "data_loading___")):
        return Meaning(Role.INPUT_WAIT_PERCENT, evaluation)
    role = next((role for role, pattern in _PATTERNS if pattern.search(words)), Role.OTHER)
    if role is Role.OTHER and _MONITOR.search(words):
        return Meaning(Role.MONITOR)
    reinforcement = bool(_REINFORCEMENT.search(words)) and not _PREFERENCES.search(words)
    counts_samples = bool(_COUNTS_SAMPLES.search(words))
    moving_target = bool(MOVING_TARGET.search(words))
    return Meaning(role, evaluation, counts_samples, reinforcement=reinforcement, moving_target=moving_target)


def _queue_rank(tag: str) -> int:
    if _FILE_NAME_QUEUE.search(tag):
        return 0  # empty or full by design
    if "prefetch_queue" in tag:
        return 4
    if "parallel_read" in tag:
        return 1
    return 2 if "fraction_over" in tag else 3
