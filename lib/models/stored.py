"""A trained model's files: safetensors, Parquet and JSON."""

from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import torch
from pydantic import BaseModel
from safetensors import numpy as numpy_files
from safetensors import torch as torch_files

from sidflow.lib.columns import Columns
from sidflow.lib.models import SPECS
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.method import Plan
from sidflow.lib.models.common.ranker import Ranker


class Description(BaseModel):
    name: str
    settings: dict[str, Any]
    columns: list[str]  # of the catalog
    profile_columns: list[str]


def save(folder: Path, description: Description, plan: Plan, model: Ranker) -> None:
    (folder / "model.json").write_text(description.model_dump_json())
    numpy_files.save_file(plan, folder / "plan.safetensors")
    torch_files.save_file(
        {name: each.contiguous() for name, each in model.state_dict().items()}, folder / "weights.safetensors"
    )
    pq.write_table(
        model.log.to_histories(model.catalog.table[Columns.ITEM].combine_chunks()),
        folder / "histories.parquet",
        compression="zstd",
    )


class Stored:
    def __init__(self, folder: Path) -> None:
        self.folder, self.description = folder, Description.model_validate_json((folder / "model.json").read_text())
        self.plan: Plan = numpy_files.load_file(folder / "plan.safetensors")

    def suits(self, wanted: Description) -> bool:
        """As the start of such a model."""
        return (self.description.settings, self.description.columns) == (wanted.settings, wanted.columns)

    def on(self, catalog: Catalog, log: Log | None = None) -> Ranker:
        """The model for this catalog, whichever it was trained on. By default, its users are those of its training."""
        if log is None:
            log = Log.of_histories(
                pq.ParquetFile(self.folder / "histories.parquet").read(), catalog.table[Columns.ITEM]
            )
        with torch.random.fork_rng(devices=[]):  # rows that it has not learned are the same in every process
            torch.manual_seed(0)
            model = SPECS[self.description.name].method(self.description.settings).build(catalog, log, self.plan)
        model.load_state_dict(torch_files.load_file(self.folder / "weights.safetensors"))
        return model.eval()
