"""Large results that several steps of one run need."""

import threading
from collections.abc import Callable
from typing import Any


class Kept:
    """One value under each name: the one for the latest key."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[Any, Any]] = {}
        self._lock = threading.RLock()

    def get[Value](self, name: str, key: Any, make: Callable[[], Value]) -> Value:
        with self._lock:
            if name not in self._values or self._values[name][0] != key:
                self.drop(name)  # first, so that there is room
                self._values[name] = key, make()
            return self._values[name][1]  # type: ignore[no-any-return]

    def drop(self, name: str) -> None:
        with self._lock:
            self._values.pop(name, None)
