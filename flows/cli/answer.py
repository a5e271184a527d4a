"""What a command returns."""

from typing import Any, NamedTuple


class Answer(NamedTuple):
    """What a command prints: `data` with --json, and `lines` without."""

    data: dict[str, Any]
    lines: list[str]
    status: int = 0
