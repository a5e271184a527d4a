"""The input of a registered model, checked. Missing values, in any of pandas' forms, become None."""

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError

MAX_ROWS = 1_000_000
MAX_LIST_LENGTH = 1_000_000


def _missing(value: Any) -> bool:
    if isinstance(value, str):
        return False
    return value is None or bool(pd.api.types.is_scalar(value) and pd.isna(value))


def _as_id(value: Any, column: str) -> str | None:
    if isinstance(value, str) or _missing(value):
        return str(value) if isinstance(value, str) else None
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    # Beside a gap, pandas holds integers as floats. One that has the next integer for a neighbour has lost nothing.
    if isinstance(value, float | np.floating) and value.is_integer() and abs(np.spacing(value)) <= 1:
        return str(int(value))
    raise InputError(f"`{column}` holds {value!r:.60}. Ids must be text or integers; floats lose digits.")


class InputFrame:
    def __init__(self, frame: Any, allowed: Collection[str], one_of: Collection[str]) -> None:
        try:
            self.frame = frame if isinstance(frame, pd.DataFrame) else pd.DataFrame(frame)
        except ValueError as error:
            raise InputError(f"The input must be a DataFrame, or a list of rows ({error}).") from None
        if len(self.frame) > MAX_ROWS:
            raise InputError(f"The request has {len(self.frame):,} rows; the limit is {MAX_ROWS:,}.")
        self.names = self.frame.columns.tolist()
        self._read = dict[str, list[Any]]()
        for name in self.names:
            if name not in allowed:
                hint = "".join(f" Did you mean `{near}`?" for near in get_close_matches(str(name), allowed, n=1))
                raise InputError(f"This model has no input `{name}`. It takes {', '.join(allowed)}.{hint}")
        if len(set(self.names)) < len(self.names) or not any(name in self.names for name in one_of):
            raise InputError(f"The input needs the column {' or '.join(one_of)}, and no column twice.")
        self._count = len(self.frame)

    def __len__(self) -> int:
        return self._count

    def _values(self, column: str) -> list[Any]:
        if column not in self.names:
            return [None] * len(self)
        if column not in self._read:
            self._read[column] = self._listed(column)
        return self._read[column]

    def _listed(self, column: str) -> list[Any]:
        series = self.frame[column]
        values = list(series.to_numpy()) if series.dtype.kind == "f" else series.tolist()  # a float32 stays one
        # MLflow's server wraps each value of an `inputs` row in an array.
        return [value.item() if isinstance(value, np.ndarray) and not value.ndim else value for value in values]

    def texts(self, column: str) -> list[str | None]:
        """A whole number reads the same whether pandas held it as an integer or, beside a gap, as a float."""
        values = (int(v) if isinstance(v, float | np.floating) and v.is_integer() else v for v in self._values(column))
        return [None if _missing(value) else str(value) for value in values]

    def ids(self, column: str) -> list[str | None]:
        return [_as_id(value, column) for value in self._values(column)]

    def whole_numbers(self, column: str, most: int) -> Array:
        """(rows,), with nought for a missing one."""
        texts = [text or "0" for text in self.texts(column)]
        for text in set(texts):
            if not (text.isdecimal() and len(text) < 20 and int(text) <= most):
                raise InputError(f"`{column}` must be a whole number from 0 to {most:,}, not {text:.60}.")
        return np.array(list(map(int, texts)), np.int64)

    def lists(self, column: str) -> list[Any]:
        values = [None if _missing(value) else value for value in self._values(column)]
        for value in values:
            if value is not None and (not isinstance(value, list | tuple | np.ndarray) or len(value) > MAX_LIST_LENGTH):
                raise InputError(
                    f"`{column}` must hold lists of at most {MAX_LIST_LENGTH:,} values, not {value!r:.60}."
                )
        return values

    def id_lists(self, column: str) -> list[list[str | None] | None]:
        return [
            None if values is None else [_as_id(value, column) for value in values] for values in self.lists(column)
        ]
