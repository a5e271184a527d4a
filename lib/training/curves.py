"""The loss and the validation score as a training goes on, for whoever listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple


class Point(NamedTuple):
    label: str  # of the training
    curve: Literal["loss", "validation"]
    step: int
    value: float


_listener: ContextVar[Callable[[Point], None] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Callable[[Point], None]) -> Iterator[None]:
    """To the trainings of this thread."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(point: Point) -> None:
    if listener := _listener.get():
        listener(point)
