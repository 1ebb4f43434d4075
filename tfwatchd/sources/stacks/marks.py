"""What marks an activity in a stack, in each framework and in the job's own code."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from tfwatchd.core.frame.stacks import StackActivity


class Call(NamedTuple):
    """One frame of a stack. Stacks go from the innermost outwards."""

    file: str
    line: int
    function: str

    @property
    def is_own(self) -> bool:
        return not _LIBRARY.search(self.file)

    @property
    def trains_for_ray(self) -> bool:
        """Its thread counts as the main one, since a worker's real one only answers Ray's calls."""
        return bool(re.search(r"/ray/train/.*:train_fn$", f"{self.file}:{self.function}"))


Stack = tuple[Call, ...]
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3[\d.]*t?/|^<")
OWN = rf"^(?!.*({_LIBRARY.pattern}))"  # any file that is not a library's
_BATCH = r"(?:\w+_)?(?:batch(?:es)?|data|samples?|examples?|shards?|records?|items?|images?|rows?)"
# The file, the function, and the activity. A file matches by any part of its path, and a function by its whole name.
MARKS = (
    (r"torch/utils/data/_utils/(fetch|collate)\.py|/(datasets/iterable_dataset\.py|webdataset/)", r".*", "loading"),
    (r"torch/utils/data/dataloader\.py|accelerate/data_loader\.py|/(torchdata|grain)/", r".*", "input_wait"),
    (r"tensorflow\w*/python/(data/ops/iterator_ops|ops/gen_dataset_ops)\.py", r".*", "input_wait"),
    (r"keras/.*(data_adapter|epoch_iterator)|keras/utils/data_utils", r"__next__|get|\w*iterator\w*", "input_wait"),
    (r"lightning\w*/(pytorch/)?loops/fetchers\.py|flax/jax_utils\.py", r"__next__|enqueue", "input_wait"),
    (r"transformers/trainer\.py", r"get_batch_samples", "input_wait"),
    (r"torch/distributed/distributed_c10d\.py", r"destroy_process_group", "exiting"),
    (r"torch/distributed/(distributed_c10d|rendezvous|_functional_collectives)\.py", r".*", "collective"),
    (r"torch/nn/parallel/distributed\.py", r"_pre_forward|_sync_\w+|_distributed_broadcast\w*", "collective"),
    (r"/horovod/|deepspeed/comm/|jax/experimental/multihost_utils|ops/collective_ops\.py", r".*", "collective"),
    (r"torch/cuda/|/jax/", r"synchronize|block_until_ready|device_get|_value", "gpu_wait"),
    (r"torch/_dynamo/(convert_frame|output_graph)|torch/_inductor/compile_fx|triton/compiler/", r".*", "compiling"),
    (r"torch/utils/cpp_extension|jax/_src/compiler\.py", r".*", "compiling"),
    (r"/tensorflow\w*/", r"func_graph_from_py_func|_create_op_internal|_create_c_op|_extend_graph", "compiling"),
    (r"torch/distributed/checkpoint/|/orbax/|keras/.*saving/", r"_?save\w*", "saving"),
    (r"torch/serialization\.py|/safetensors/|/tensorflow\w*/.*(saver|checkpoint)\.py", r"_?save\w*", "saving"),
    (r".", r"_?save_(checkpoint|ckpt|model|pretrained|state)", "saving"),
    (r"lightning\w*/(pytorch/)?loops/evaluation_loop\.py", r".*", "evaluating"),
    (r"transformers/trainer\.py|/keras/", r"evaluate|evaluation_loop|predict", "evaluating"),
    (OWN, r"(run_)?(eval(uate|uation)?|validat(e|ion))(_(model|loop|step|epoch))?|estimate_loss", "evaluating"),
    (r"/(socket|ssl)\.py|/http/client\.py|/(urllib3|httpcore|botocore|grpc)/|fsspec/asyn\.py", r".*", "network"),
    (r"/ray/_private/worker\.py", r"get|get_objects|wait", "network"),
    (r"/filelock/|torch/utils/file_baton\.py", r"acquire|wait", "lock"),
    (r"/threading\.py|/multiprocessing/util\.py", r"_shutdown|_exit_function", "exiting"),
    (r"torch/(autograd|optim)/|torch/nn/modules/module\.py|jax/_src/pjit\.py", r".*", "training"),
    (r"/tensorflow\w*/", r"quick_execute|_call_tf_sessionrun", "training"),
    (r".", r"_?train(ing)?_step", "training"),
    (r"-packages/(.*/)?(data|datasets?|(data_?)?loaders?)(/|\.py)", r".*", "input_wait"),
    (OWN, rf"_*(get|next|load|fetch|read|sample|make|generate|iter|yield|stream)_{_BATCH}(_\w+)?", "loading"),
    (OWN, r"__(getitems?|next|iter)__|\w*collate\w*|load|fetch|batches|(batch|data)_\w*(gen|iter)\w*", "loading"),
)
# A TensorFlow graph can wait for its input without a Python frame to show for it.
_OPAQUE = ("quick_execute", "_call_tf_sessionrun")
_WAITS = re.compile(r"/(threading|queue|selectors|subprocess)\.py|/(multiprocessing|concurrent/futures)/")
_QUEUE = re.compile(r"/queues?\.py:get|/multiprocessing/pool\.py:(next|get)|/futures/_base\.py:result(_iterator)?")
_COMPILED = [(re.compile(file), re.compile(function), StackActivity(doing)) for file, function, doing in MARKS]
MAX_DEPTH = 200  # only the innermost calls of a deeper stack are kept
SCRIPTS = ("<module>", "_run_module_as_main")
_PHASES = (StackActivity.EVALUATING, StackActivity.SAVING, StackActivity.COMPILING, StackActivity.EXITING)


@lru_cache(4096)
def _mark(file: str, function: str) -> StackActivity | None:
    for files, functions, doing in _COMPILED:
        if files.search(file) and functions.fullmatch(function):
            return doing
    return None


def shown_calls(stack: Sequence[Call]) -> Sequence[Call]:
    """The job's own, or the library's innermost if it has none."""
    return [call for call in stack if call.is_own] or stack[:1]


def own_part(stack: Stack) -> Stack:
    """A forked worker's stack ends in the frames that its parent had."""
    starts = (at for at, call in enumerate(stack) if call.function == "_bootstrap" and "multiprocess" in call.file)
    return stack[: next(starts, len(stack))]


def activities(stack: Sequence[Call], iterates_at: int | None = None) -> list[StackActivity]:
    """From the innermost outwards. `iterates_at` is a frame of the job's whose line asks an iterator for an item."""
    found = []
    for at, call in enumerate(stack):
        takes = at and call.is_own and _QUEUE.search(f"{stack[at - 1].file}:{stack[at - 1].function}")
        found += [StackActivity.INPUT_WAIT] if takes or at == iterates_at else []
        found += filter(None, [_mark(call.file, call.function)])
    return found


def work_of(found: Sequence[StackActivity]) -> StackActivity:
    """A loader that an evaluation waits for is part of the evaluation."""
    phases = (doing for doing in reversed(found) if doing in _PHASES)
    inner = (doing for doing in found if doing not in (StackActivity.NETWORK, StackActivity.LOCK))
    return next(chain(phases, inner, found), StackActivity.OTHER)


def script_has_ended(main_stack: Sequence[Call]) -> bool:
    """Only exit handlers run in the main thread without the script's own frame below them."""
    return 0 < len(main_stack) < MAX_DEPTH and main_stack[-1].function not in (*SCRIPTS, "_bootstrap")


def is_on_the_network(stack: Sequence[Call]) -> bool:
    return StackActivity.NETWORK in activities(stack)


def is_opaque(stack: Sequence[Call]) -> bool:
    return any(call.function in _OPAQUE for call in stack[:3])


def waits_for_a_task(stack: Sequence[Call]) -> bool:
    """It is in one of Python's own waits, for another thread or process."""
    return bool(stack and _WAITS.search(stack[0].file))
