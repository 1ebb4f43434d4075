"""A run is one user's. Logs that another user puts into its folder are a run of their own."""

import threading
from dataclasses import dataclass
from weakref import WeakValueDictionary


@dataclass
class RunName:
    text: str
    owner: int | None


class RunNames:
    """For all mounts together, since a container can call its folder anything. A name lasts while a log has it."""

    def __init__(self) -> None:
        self._names: WeakValueDictionary[str, RunName] = WeakValueDictionary()
        self._lock = threading.Lock()

    def of(self, folder: str, owner: int | None) -> RunName:
        if not folder:
            return RunName("", owner)
        with self._lock:
            own = self._names.get(f"{folder} (uid {owner})")
            name = own or self._names.setdefault(folder, RunName(folder, owner))
            while name.owner != owner:
                text = f"{name.text} (uid {owner})"
                name = self._names.setdefault(text, RunName(text, owner))
        return name
