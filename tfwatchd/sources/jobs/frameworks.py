"""Whether a Python has loaded a training framework, by the libraries that it has mapped."""

import re

from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.guarded import Guarded
from tfwatchd.sources.linux.processes import Stat

_LIBRARY = re.compile(
    r"/(libtorch|libtensorflow|jaxlib/|libpaddle|libmxnet|mindspore/|libxgboost|lib_lightgbm|gensim/)"
)
# The list of mappings is long, so it is read again only when this much more code has been loaded.
STRIDE_KIB = 16 << 10


class Frameworks:
    def __init__(self) -> None:
        self._maps = Guarded(
            lambda stat: bool(_LIBRARY.search(kernel.read_or_empty(f"/proc/{stat.pid}/maps", to_the_end=True)))
        )

    def loaded_by(self, stat: Stat) -> bool | None:
        """None while it cannot be told."""
        strides = kernel.table(f"/proc/{stat.pid}/status", "VmLib:").get("VmLib:", 0) // STRIDE_KIB
        return self._maps.of(stat, strides) if strides else False
