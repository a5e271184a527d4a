"""The processes that fit one codebook together. All they can do for each other is add up arrays."""

from typing import Protocol

from sidflow.lib.arrays import Array


class ProcessGroup(Protocol):
    size: int

    def total(self, array: Array) -> Array:
        """The sum of every member's array. The result may be the argument itself, so do not write to it."""


class Alone:
    size = 1

    def total(self, array: Array) -> Array:
        return array


ALONE = Alone()
