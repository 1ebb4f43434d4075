"""A run is one folder of one user's. Where two would have one name, the first keeps it."""

import threading
from dataclasses import dataclass
from weakref import WeakValueDictionary

from tfwatchd.core.text import clean


@dataclass
class RunName:
    text: str
    folder: str  # as we reach it
    owner: int | None


class RunNames:
    """For all mounts together, since a container can call its folder anything. A name lasts while a log has it."""

    def __init__(self) -> None:
        self._names: WeakValueDictionary[str, RunName] = WeakValueDictionary()
        self._lock = threading.Lock()

    def of(self, folder: str, inner_folder: str, owner: int | None) -> RunName:
        """`inner_folder` is its writer's name for it."""
        if not folder:
            return RunName("", "", owner)
        with self._lock:
            text = clean(inner_folder)
            namesake = self._names.get(text)
            if clean(folder) in self._names or (namesake and namesake.folder != folder):
                text = clean(folder)
            own = self._names.get(f"{text} (uid {owner})")
            name = own or self._names.setdefault(text, RunName(text, folder, owner))
            while name.owner != owner:
                text = f"{name.text} (uid {owner})"
                name = self._names.setdefault(text, RunName(text, folder, owner))
        return name
