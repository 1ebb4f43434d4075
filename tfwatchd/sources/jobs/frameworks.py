"""What a Python computes with, by the libraries that it has mapped."""

import re
from typing import NamedTuple

from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.guarded import Guarded
from tfwatchd.sources.linux.processes import Stat

_FRAMEWORK = re.compile(
    r"/(libtorch|libtensorflow|jaxlib/|libpaddle|libmxnet|mindspore/|libxgboost|lib_lightgbm|_catboost|gensim/"
    r"|implicit/cpu/)"
)
# The list of mappings is long, so it is read again only when this much more code has been loaded.
STRIDE_KIB = 16 << 10


class Loaded(NamedTuple):
    framework: bool = False
    numpy: bool = False  # so it may train with a library that we do not know


def _read_maps(stat: Stat) -> Loaded:
    maps = kernel.read_or_empty(f"/proc/{stat.pid}/maps", to_the_end=True)
    return Loaded(bool(_FRAMEWORK.search(maps)), "/_multiarray_umath" in maps)


class Frameworks:
    def __init__(self) -> None:
        self._maps = Guarded(_read_maps)

    def loaded_by(self, stat: Stat) -> Loaded | None:
        """None while it cannot be told."""
        strides = kernel.table(f"/proc/{stat.pid}/status", "VmLib:").get("VmLib:", 0) // STRIDE_KIB
        return self._maps.of(stat, strides) if strides else Loaded()
