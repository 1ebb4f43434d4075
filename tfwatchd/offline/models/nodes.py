"""Walks a GraphDef, and counts its ops, its parameters and what only training needs."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from tfwatchd.offline.models.request import short

CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
VARIABLES = {"Variable", "VariableV2", "VarHandleOp"}
_STORED = {*VARIABLES, "Const"}
_SOURCES = re.compile(
    r"Placeholder(V2)?$|QueueDequeue|IteratorGetNext(Sync)?$|MultiDeviceIteratorGetNext|Unstage|ReaderRead"
)
GRADIENTS = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
UPDATES = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]")
SUMMARIES = re.compile(r".*Summary")
SAVERS = re.compile(r"(Save|Restore)(V2|Slices?)?$|MergeV2Checkpoints")
_TRAINING = re.compile(rf"{UPDATES.pattern}|{SUMMARIES.pattern}|.*Queue(V2)?$|Queue(En|De)queue|CheckNumerics")
# DataType numbers: the floats, int8, uint8 and the quantized types. Wider integers are shapes and counters.
_WEIGHT_TYPES = {1, 2, 14, 19, 6, 4, 11, 12, 13, 15, 16}


def node_of(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def reach(starts: Iterable[str], steps: Callable[[str], Iterable[str]]) -> set[str]:
    seen = set(starts)
    pending = list(seen)
    while pending:
        pending += (new := set(steps(pending.pop())) - seen)
        seen |= new
    return seen


def weight_shape(node: Any) -> tuple[int, ...] | None:
    if node.op not in _STORED or node.attr["dtype"].type not in _WEIGHT_TYPES:
        return None
    if node.op == "Const":
        return tuple(dimension.size for dimension in node.attr["value"].tensor.tensor_shape.dim) or None
    return tuple(max(0, dimension.size) for dimension in node.attr["shape"].shape.dim)


class Graph:
    def __init__(self, definition: Any) -> None:
        self.definition = definition
        self.nodes: dict[str, Any] = {node.name: node for node in definition.node}
        self.functions: dict[str, Any] = {function.signature.name: function for function in definition.library.function}
        self.users: defaultdict[str, set[str]] = defaultdict(set)  # of a node's data; control edges are left out
        for node in definition.node:
            for tensor in self.data(node.name):
                self.users[node_of(tensor)].add(node.name)

    def data(self, name: str) -> list[str]:
        return [short(tensor) for tensor in self.nodes[name].input if not tensor.startswith("^")]

    def is_source(self, name: str) -> bool:
        return bool(_SOURCES.match(self.nodes[name].op))

    def among(self, names: Collection[str]) -> list[Any]:
        """These nodes, in the graph's order."""
        return [node for name, node in self.nodes.items() if name in names]

    def users_of(self, names: Iterable[str]) -> set[str]:
        return {user for name in names for user in self.users[name]}

    def with_op(self, *patterns: str | re.Pattern[str]) -> set[str]:
        """The nodes whose op begins with a match of one of these."""
        return {name for name, node in self.nodes.items() if any(re.match(pattern, node.op) for pattern in patterns)}

    def after(self, names: Iterable[str], through: set[str] | None = None) -> set[str]:
        """The nodes that are made from these, themselves included."""
        allowed = self.nodes.keys() if through is None else through
        return reach(names, lambda name: allowed & self.users[name])

    def before(self, tensors: Iterable[str], stops: Callable[[str], bool] = lambda _: False) -> set[str]:
        """The tensors that these are made from, themselves included."""

        def steps(tensor: str) -> Iterable[str]:
            return () if stops(tensor) else map(short, self.nodes[node_of(tensor)].input)

        return reach(tensors, steps)

    def nodes_before(self, tensors: Iterable[str]) -> set[str]:
        return set(map(node_of, self.before(tensors)))

    def inlined(self, nodes: Iterable[Any], callers: tuple[str, ...] = ()) -> Iterator[Any]:
        """The nodes, with the body of each function in the place of its call."""
        for node in nodes:
            if node.op not in CALLS and node.op not in self.functions:
                yield node
            for name in (node.op, *(f.name for attr in node.attr.values() for f in (attr.func, *attr.list.func))):
                if name in self.functions and name not in callers:
                    yield from self.inlined(self.functions[name].node_def, (*callers, name))


def parameters(nodes: Iterable[Any]) -> int:
    return sum(math.prod(shape) for node in nodes if (shape := weight_shape(node)) is not None)


def index_limit(nodes: Collection[Any]) -> int:
    """Which matrix is the embedding is hard to tell across functions, so the shortest one sets the limit."""
    if not any("Gather" in node.op and "embed" in node.name.lower() for node in nodes):
        return 2
    return min((shape[0] for node in nodes if (shape := weight_shape(node)) and len(shape) == 2), default=2)


def training(nodes: Iterable[Any], savers: bool) -> Counter[str]:
    return Counter(label for node in nodes if (label := _training_label(node, savers)))


def _training_label(node: Any, savers: bool) -> str:
    op: str = node.op
    if _TRAINING.match(op) or (savers and SAVERS.match(op)):
        return op
    if GRADIENTS.search(node.name):
        return "gradients"
    if "RandomUniform" in op and "dropout" in node.name.lower():
        return f"{op} (dropout)"
    # The attribute is true where it is left out.
    if op.startswith("FusedBatchNorm") and ("is_training" not in node.attr or node.attr["is_training"].b):
        return f"{op} (is_training)"
    return ""
