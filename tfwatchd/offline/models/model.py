"""What every kind of model looks like once loaded, and how its failures are worded."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tfwatchd.core.errors import Failed
from tfwatchd.offline.models.ends import SWITCHES

EXPORT_AGAIN = "it is cut off, damaged or of another kind, so copy or export it again"
Shape = tuple[int | None, ...] | None
Arrays = dict[str, Any]


@dataclass(frozen=True)
class Port:
    name: str
    shape: Shape
    dtype: str
    scale: float = 0  # of a quantized tensor
    zero_point: int = 0
    setting: float | None = None  # the value that turns dropout off

    @property
    def is_switch(self) -> bool:
        """Whether it chooses between training and inference, and is no data."""
        return not self.shape and (self.dtype == "bool" or self.setting is not None or bool(SWITCHES.search(self.name)))


@dataclass
class Model:
    inputs: list[Port]
    outputs: list[Port]
    run: Callable[[Arrays], Arrays]
    trace: Callable[[Arrays], Any]  # a RunMetadata, or None
    graph: Any  # a GraphDef to draw, or None to draw the one that ran
    parameters: int
    op_counts: Mapping[str, int]
    training_nodes: Mapping[str, int]
    index_limit: int  # integers below it are rows of every embedding
    notes: list[str]

    @property
    def data_inputs(self) -> dict[str, Port]:
        return {port.name: port for port in self.inputs if not port.is_switch}


def spelled(shape: Sequence[int | None]) -> str:
    return ",".join("?" if size is None else str(size) for size in shape)


@contextmanager
def failing(what: str, remedy: str) -> Iterator[None]:
    """TensorFlow and Keras raise any type at all for a bad model, with pages of text."""
    try:
        yield
    except Failed:
        raise
    except Exception as error:
        raise Failed(f"{what}: {_explained(error, remedy)}") from None


def _explained(error: Exception, remedy: str) -> str:
    text = str(getattr(error, "message", error))
    if found := re.search(r"Op type not registered '(\w+)'|No op named (\w+)|unresolved custom op: (\w+)", text):
        op = next(filter(None, found.groups()))
        return f"it needs the custom op {op}, which this TensorFlow lacks; export it with standard ops only"
    if found := re.search(r"(?:Could not locate (?:class|function)|Unknown layer:) '([^']+)'", text):
        return f"it needs the custom code of {found[1]!r}; export it with model.export() and profile that SavedModel"
    if "safe_mode" in text or "enable_unsafe_deserialization" in text:
        return "it holds Python code, which Keras's safe mode refuses; profile the SavedModel from model.export()"
    if "truncated file" in text or "file signature not found" in text:  # HDF5's words
        return EXPORT_AGAIN
    if type(error).__name__ == "DeadlineExceededError":
        return "one run timed out, as on an empty queue; pass a smaller --input, or one that cuts the queue off"
    # The cause follows the Python stack of the node's creation, where there is one.
    noise = ("Graph execution error", "Detected at node", "Node: ", "Traceback", "in user code")
    causes = (line.strip() for line in text.splitlines() if line[:1].strip() and not line.startswith(noise))
    line = next(causes, type(error).__name__)
    line = re.sub(r"\{\{function_node \S+\}\} *| using config=.*|\x1b\[\d*m", "", line)
    return f"{line[:240].rstrip('.: ')}; {remedy}"
