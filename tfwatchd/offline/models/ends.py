"""Finds the inference outputs of a graph that declares none, and the inputs that only switch training off."""

import re

from tfwatchd.offline.models.nodes import (
    GRADIENTS,
    SAVERS,
    SUMMARIES,
    UPDATES,
    Graph,
    node_of,
    reach,
    weight_shape,
)

SWITCHES = re.compile(r"keep_?(prob|rate)|drop(out|_rate|_prob)|is_?train|train(ing)?$|learning_phase", re.IGNORECASE)
_LOSS_OPS = re.compile(r".*CrossEntropy|CTCLoss|L2Loss|InTopK")
_LOSS_NAMES = re.compile(r"(^|[/_])(loss(es)?|xent(ropy)?|cross_?entropy|accuracy|metrics)($|[/_])", re.IGNORECASE)
_EFFECTS = re.compile(r"Assign|(Resource)?Scatter(Nd)?(Add|Sub|Update)|Queue(Enq|Close|Size)|Stage$|.*Initialize")
_NO_RESULTS = re.compile(r"(NoOp|Assert|Const|Placeholder.*|Switch|Shape|ShapeN|Size|Rank|Var.*|ReadVariableOp)$")
_CARRIERS = re.compile(r"(Identity|ReadVariableOp|Cast|Reshape|Transpose|(Ref)?(Enter|Switch)|Dequantize|FakeQuant.*)$")
_HEADS = re.compile(r"(Add|AddV2|BiasAdd|Identity|Relu|Reshape|Sigmoid|Softmax|Squeeze|Tanh)$")


def outputs(graph: Graph) -> list[str]:
    nodes = graph.nodes
    learning = graph.with_op(UPDATES, SUMMARIES, _LOSS_OPS) | set(filter(GRADIENTS.search, nodes))
    effects = graph.with_op(_EFFECTS, SAVERS)
    sources = set(filter(graph.is_source, nodes))
    aside = graph.after(learning | effects, through=set(nodes) - sources)
    defaults = graph.with_op("PlaceholderWithDefault$")
    awaited = {node_of(tensor) for node in nodes.values() for tensor in node.input if tensor.startswith("^")}
    forward = set(nodes) - aside
    last = {name for name in forward - awaited - graph.with_op(_NO_RESULTS) if not graph.users[name]}
    # What leads only to an assignment, such as a moving average, would look like a last layer.
    alive = reach(last | learning, lambda name: () if name in effects else map(node_of, graph.data(name)))
    found = _predictions(graph, forward, alive, sources, last) if learning else set()
    found = found or last & graph.after(sources | defaults) - sources or last - sources
    return [name for name in nodes if name in found]


def without_dropout(graph: Graph, name: str) -> float | None:
    """The value of a placeholder that turns dropout off. Its name seldom tells a rate from a share to keep."""

    def drawn(users: set[str], *ops: str) -> bool:
        met = (tensor for user in users if graph.nodes[user].op in ops for tensor in graph.data(user))
        return any("dropout" in tensor and "random_uniform" in tensor for tensor in met)

    users = graph.users[name]
    complements = graph.users_of(user for user in users if graph.nodes[user].op == "Sub")
    if drawn(users, "Add", "AddV2") or drawn(complements, "GreaterEqual"):
        return 1
    return 0 if drawn(users, "GreaterEqual") else None


def _predictions(graph: Graph, forward: set[str], alive: set[str], sources: set[str], last: set[str]) -> set[str]:
    """What follows the last layers and needs no label. A label is an input that never meets a weight."""
    nodes = graph.nodes
    fed = graph.after(sources)
    stored = [name for name, node in nodes.items() if weight_shape(node) is not None and not _LOSS_NAMES.search(name)]
    # Beside variables, a constant is a class weight or a mean, and no sign of a layer.
    stored = [name for name in stored if nodes[name].op != "Const"] or stored
    weights = graph.after(stored, through=graph.with_op(_CARRIERS))
    layers = graph.users_of(weights) & fed & alive & forward - weights
    features = graph.before(layers, lambda tensor: node_of(tensor) in sources)
    labelled = graph.after(
        user
        for source in sources
        for user in graph.users[source]
        for tensor in graph.data(user)
        if node_of(tensor) == source and tensor not in features and not SWITCHES.search(tensor)
        if without_dropout(graph, source) is None
    )
    final = layers - graph.nodes_before(tensor for name in layers for tensor in graph.data(name))
    usable = {name for name in graph.after(final) & forward - labelled if name in final or not _LOSS_NAMES.search(name)}
    # Past the activation, a node that something uses is the start of a loss or a metric.
    kept = graph.after(final & usable, through=usable & graph.with_op(_HEADS))
    kept |= graph.nodes_before(last & usable) & usable
    return {name for name in kept if not graph.users[name] & kept}
