"""Opt-in probes inside a trainer, which write ordinary TensorBoard summaries. See docs/profile.md.

This folder stands alone, so that it can be copied beside a trainer under any name. It needs only Python 3.7,
its imports are relative, and it imports a framework only on use.
"""

from .keras import KerasCallback
from .loaders import watch
from .log import phase
from .tf1 import SessionHook

__all__ = ["KerasCallback", "SessionHook", "phase", "watch"]
