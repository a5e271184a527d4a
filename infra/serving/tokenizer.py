"""`sidflow-tokenizer`: the published ID of an item, or the codes that a new one would get."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array as ListOf

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.errors import InputError
from sidflow.lib.idmap import IdMap, positions
from sidflow.lib.index.vectors import Vectors
from sidflow.lib.quantize.storage import from_bytes
from sidflow.lib.quantize.vectors import check_width
from sidflow.lib.sids.behaviour import Behaviour
from sidflow.serving.base import Model
from sidflow.serving.catalog import read_index, read_vectors
from sidflow.serving.requests import InputFrame
from sidflow.storage import store


class _TextWithNulls(pd.arrays.ArrowExtensionArray):  # type: ignore[misc]
    """`mlflow.pyfunc.spark_udf` casts text columns to `numpy.str_`, which would turn a null into the word "None"."""

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self if np.issubdtype(dtype, np.str_) else super().astype(dtype, copy)


class TokenizerModel(Model):
    def __init__(self, parts: Mapping[str, Path], settings: Mapping[str, Any]) -> None:
        self.attributes = list(settings["attributes"])
        self.generation = settings["generation"]
        self.encoder = Encoder.load(parts["encoder"]) if "encoder" in parts else None
        self.quantizer = from_bytes(parts["quantizer"].read_bytes())
        self.behaviour = Behaviour.from_bytes(parts["behaviour"].read_bytes()) if "behaviour" in parts else None
        self.sids = store.read_table(str(parts["sids"])).combine_chunks()
        self.items = IdMap(self.sids[Columns.ITEM])
        if "index" in parts:
            index = read_index({name: str(path) for name, path in parts.items()})
            rows = positions(self.sids[Columns.ITEM], index.texts.items[Columns.ITEM])
            self.vectors = index.vectors.times(index.lengths).reordered(rows)
        else:
            self.vectors = Vectors.of(read_vectors(str(parts["vectors"]), self.sids[Columns.ITEM]))

    @classmethod
    def signature(cls) -> ModelSignature:
        outputs = [
            ColSpec(DataType.string, "sid"),
            ColSpec(ListOf(DataType.string), "tokens"),
            ColSpec(ListOf(DataType.long), "codes"),
            ColSpec(DataType.long, "generation"),
            ColSpec(ListOf(DataType.float), "embedding"),
        ]
        return ModelSignature(inputs=None, outputs=Schema(outputs))  # type: ignore[arg-type]

    def _embed(self, request: InputFrame, rows: Array) -> Array:
        if self.encoder:
            columns = {Columns.ITEM: request.ids(Columns.ITEM)} | {
                name: request.texts(name) for name in self.encoder.columns
            }
            return self.encoder.items(pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string()))).take(rows))
        given = request.lists("embedding")
        for row in rows:
            if given[row] is None:
                raise InputError(
                    f"Row {row} is an unknown item, and needs an `embedding`: these IDs are of your own vectors."
                )
            check_width(len(given[row]), self.vectors.shape[1])
        return np.array([given[row] for row in rows], np.float32)

    def predict(self, frame: Any, params: Mapping[str, Any]) -> pd.DataFrame:
        allowed = [Columns.ITEM, *dict.fromkeys(["title", *self.attributes])] + ([] if self.encoder else ["embedding"])
        request = InputFrame(frame, allowed, allowed)
        rows = self.items.rows(request.ids(Columns.ITEM))
        found = self.sids.take(pa.array(rows, mask=rows < 0))
        answer = {name: found[name].to_pylist() for name in ("sid", "tokens", "codes")}
        vectors = self.vectors[rows.clip(min=0)]
        if len(unknown := np.flatnonzero(rows < 0)):
            vectors[unknown] = self._embed(request, unknown)
            ids = pa.array(request.ids(Columns.ITEM), pa.string()).take(unknown)
            joined = self.behaviour.joined(ids, vectors[unknown]) if self.behaviour else vectors[unknown]
            for row, codes in zip(unknown, self.quantizer.encode(joined).tolist(), strict=True):
                answer["codes"][row] = codes
        result = pd.DataFrame(answer, request.frame.index, dtype=object)
        if "pyspark.worker" in sys.modules:
            result["sid"] = _TextWithNulls(found["sid"])
        return result.assign(generation=self.generation, embedding=pd.Series(vectors.tolist(), result.index, object))
