"""What every registered model has, and what the ranking models share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array as ListOf

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError
from sidflow.lib.models.common.requests import Ranked

MAX_K = 10_000
MAX_RESULTS = 100_000_000


class Model(ABC):
    @abstractmethod
    def __init__(self, parts: Mapping[str, Path], settings: Mapping[str, Any]) -> None: ...

    @classmethod
    @abstractmethod
    def signature(cls) -> ModelSignature:
        """With no input schema: MLflow's would refuse mixed rows, and drop misspelt columns without a word."""

    @abstractmethod
    def predict(self, frame: Any, params: Mapping[str, Any]) -> pd.DataFrame: ...


class RankingModel(Model):
    @classmethod
    def parameters(cls) -> list[ParamSpec]:
        return [
            ParamSpec("k", DataType.long, 10),
            ParamSpec("exclude_seen", DataType.boolean, None),
            ParamSpec("counts", DataType.boolean, True),
        ]

    @classmethod
    def signature(cls) -> ModelSignature:
        outputs = Schema([ColSpec(ListOf(DataType.string), "item_ids"), ColSpec(ListOf(DataType.double), "scores")])
        return ModelSignature(inputs=None, outputs=outputs, params=ParamSchema(cls.parameters()))

    @staticmethod
    def k(params: Mapping[str, Any], rows: int) -> int:
        k = int(params.get("k", 10))
        if not 1 <= k <= MAX_K:
            raise InputError(f"`k` must be from 1 to {MAX_K:,}, not {k}.")
        if k * rows > MAX_RESULTS:
            raise InputError(f"{rows:,} rows of {k:,} items pass the limit of {MAX_RESULTS:,}. Send fewer at a time.")
        return k

    @staticmethod
    def answer(item_ids: Array, ranked: Ranked, index: pd.Index) -> pd.DataFrame:
        counts = (ranked.items >= 0).sum(1)
        columns = {
            "item_ids": [item_ids[row[:count]].tolist() for row, count in zip(ranked.items, counts, strict=True)],
            "scores": [row[:count].tolist() for row, count in zip(ranked.scores, counts, strict=True)],
        }
        return pd.DataFrame(columns, index, dtype=object)
