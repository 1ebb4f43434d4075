"""Runs a graph in a Session, the one way of running that gives each op's time and memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.text import listed
from tfwatchd.offline.models import ends, nodes
from tfwatchd.offline.models.model import Arrays, Model, Port, failing
from tfwatchd.offline.models.nodes import Graph, node_of
from tfwatchd.offline.models.request import Request, short

RUN_TIMEOUT_SECONDS = 120


@dataclass
class Stored:
    definition: Any
    # Ops that restore weights and fill tables, in order, and the file names that they are fed.
    setup: list[str]
    files: dict[str, str] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)  # a signature's names, and their tensors
    outputs: Mapping[str, str] = field(default_factory=dict)
    needs_savers: bool = False
    notes: list[str] = field(default_factory=list)


def start(stored: Stored, request: Request) -> Model:
    graph = Graph(stored.definition)
    feeds, fetches, used = _ends(graph, stored, request)
    session = _session(graph, [*feeds.values(), *fetches.values()], stored, request.path)
    fed = _tensors(session, feeds, request.path)
    fetched = _tensors(session, fetches, request.path)

    def run(values: Arrays, **options: Any) -> Arrays:
        return dict(session.run(fetched, {fed[name]: value for name, value in values.items()}, **options))

    def trace(values: Arrays) -> Any:
        metadata = tf.compat.v1.RunMetadata()
        options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.FULL_TRACE, output_partition_graphs=True)
        run(values, options=options, run_metadata=metadata)
        return metadata

    top = graph.among(used)
    needed = list(graph.inlined(top))
    unused = graph.among(graph.nodes.keys() - used)
    op_counts = Counter(node.op for node in needed)
    if "XlaCallModule" in op_counts or any(
        "_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b
        for function in graph.functions.values()
    ):
        stored.notes.append("XLA compiles part of the model, and the trace shows that part as one op.")
    return Model(
        inputs=[_port(name, tensor, ends.without_dropout(graph, tensor.op.name)) for name, tensor in fed.items()],
        outputs=[_port(name, tensor) for name, tensor in fetched.items()],
        run=run,
        trace=trace,
        # A trace names the nodes inside functions as they are after inlining.
        graph=None if any(node.op in nodes.CALLS for node in top) else stored.definition,
        parameters=nodes.parameters(needed),
        op_counts=op_counts,
        training_nodes=nodes.training([*needed, *unused], savers=not stored.needs_savers),
        index_limit=nodes.index_limit(needed),
        notes=stored.notes,
    )


def _ends(graph: Graph, stored: Stored, request: Request) -> tuple[dict[str, str], dict[str, str], set[str]]:
    """The tensors to feed and to fetch, by the names that we show, and the nodes between them."""

    order = {name: index for index, name in enumerate(graph.nodes)}

    def within(declared: Mapping[str, str]) -> Callable[[str], bool]:
        return lambda name: node_of(declared.get(name, name)) in graph.nodes

    def walk(cuts: set[str]) -> tuple[list[str], set[str]]:
        def stops(tensor: str) -> bool:
            return tensor in cuts or graph.is_source(node_of(tensor)) or _is_switch(graph.nodes[node_of(tensor)])

        tensors = graph.before(fetches.values(), stops)
        found = sorted(filter(stops, tensors), key=lambda tensor: (order[node_of(tensor)], tensor))
        return list(dict.fromkeys(tensor.lstrip("^") for tensor in found)), set(map(node_of, tensors))

    usual = dict(stored.outputs) or {name: name for name in ends.outputs(graph)}
    chosen = request.known("output", within(usual), usual, *graph.nodes)
    if not (fetches := {name: usual.get(name, name) for name in chosen} or usual):
        raise Failed(f"cannot find the outputs of {request.path}; name them with --output")
    names = {tensor: name for name, tensor in stored.inputs.items()}
    usual_inputs = [names.get(tensor, tensor) for tensor in walk(set())[0]]
    given = request.known("input", within(stored.inputs), usual_inputs, *graph.nodes)
    cuts = {stored.inputs.get(name, name) for name in given}
    found, used = walk(cuts | set(names))
    if (idle := cuts - set(found)) and not request.follows:
        raise BadSettings(f"--input {min(idle)!r} does not lead to {listed(fetches)} in {request.path}; leave it out")
    return {names.get(tensor, tensor): tensor for tensor in found}, fetches, used


def _is_switch(node: Any) -> bool:
    """Its default may well be the one for training."""
    return node.op == "PlaceholderWithDefault" and bool(ends.SWITCHES.search(node.name))


def _session(graph: Graph, tensors: Iterable[str], stored: Stored, path: str) -> Any:
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True, operation_timeout_in_ms=int(RUN_TIMEOUT_SECONDS * 1e3))
    config.gpu_options.allow_growth = True
    with tf.Graph().as_default():
        # Only what will run is imported: the rest may need ops that we lack, such as Horovod's.
        kept = graph.nodes_before([*tensors, *stored.setup, *stored.files])
        pruned = tf.compat.v1.GraphDef(versions=graph.definition.versions, library=graph.definition.library)
        pruned.node.extend(graph.among(kept))
        for node in (*pruned.node, *(node for function in pruned.library.function for node in function.node_def)):
            node.device = ""
            node.attr.pop("_class", None)
        tf.import_graph_def(pruned, name="")
        session = tf.compat.v1.Session(config=config)
    with failing(f"cannot restore the weights of {path}", "a file is missing or cut off, so copy all of them again"):
        for op in stored.setup:
            session.run(op, stored.files, options=tf.compat.v1.RunOptions(timeout_in_ms=RUN_TIMEOUT_SECONDS * 10_000))
    return session


def _tensors(session: Any, names: Mapping[str, str], path: str) -> dict[str, Any]:
    found = {}
    for shown, name in names.items():
        made = {short(tensor.name): tensor for tensor in session.graph.get_operation_by_name(node_of(name)).outputs}
        if name not in made or made[name].dtype in (tf.resource, tf.variant):
            raise BadSettings(f"{name!r} in {path} is not a tensor of values; pass another with --input or --output")
        found[shown] = made[name]
    return found


def _port(name: str, tensor: Any, setting: float | None = None) -> Port:
    shape = None if tensor.shape.rank is None else tuple(tensor.shape)
    return Port(name, shape, tensor.dtype.base_dtype.name, setting=setting)
