"""The items that pass a filter."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from sidflow.lib.arrays import Array

FEW = 1 / 32  # of the catalog. Scoring that many exactly costs about as much as a search of all the index.


class Allowed:
    """It keeps what is derived from it, so only the first request with a filter reads the whole catalog."""

    def __init__(self, mask: Array) -> None:
        self.mask = mask
        self.count = int(np.count_nonzero(mask))
        self._derived: dict[Any, Any] = {}

    @property
    def is_few(self) -> bool:
        return self.count <= FEW * len(self.mask)

    @cached_property
    def rows(self) -> Array:
        return np.flatnonzero(self.mask)

    def kept[Derived](self, derive: Callable[[Array], Derived]) -> Derived:
        """The result of a method that takes the (items,) mask."""
        if derive not in self._derived:
            self._derived[derive] = derive(self.mask)
        return self._derived[derive]  # type: ignore[no-any-return]
