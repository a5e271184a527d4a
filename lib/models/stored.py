"""A trained model's files: safetensors, Parquet and JSON."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from pydantic import BaseModel
from safetensors import numpy as numpy_files
from safetensors import torch as torch_files

from sidflow.lib.columns import Columns
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.features.roles import Role
from sidflow.lib.idmap import positions
from sidflow.lib.models import SPECS
from sidflow.lib.models.blend.files import has_blend, load_combiners, load_counts, save_blend
from sidflow.lib.models.blend.ranker import Blend, Combiners
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.indexes import has_index
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.method import Plan
from sidflow.lib.models.common.products import ProductRanker
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.models.migrations import FORMAT, upgraded_weights
from sidflow.lib.models.published import Published
from sidflow.lib.question import Question

LEARNED = "histories.parquet"
COMPLETED = "completed.parquet"


class Description(BaseModel):
    name: str
    settings: dict[str, Any]
    columns: list[str]  # of the catalog
    profile_columns: list[str]
    features: str | None = None  # fingerprints: of the seed and the settings of the events,
    users: str | None = None  # and of the profiles
    growth: float = 0  # the shares of the log that were new at each warm start since its blend was fitted, summed
    format: int = 2  # the first to store these models did not say


def save(folder: Path, description: Description, plan: Plan, model: Ranker, combiners: Combiners, whole: Log) -> None:
    """`whole` also has the events that were kept from training. Requests need them in their users' histories."""
    item_ids = model.catalog.table[Columns.ITEM].combine_chunks()
    (folder / "model.json").write_text(description.model_copy(update={"format": FORMAT}).model_dump_json())
    numpy_files.save_file(plan, folder / "plan.safetensors")
    torch_files.save_file(
        {name: each.contiguous() for name, each in model.state_dict().items()}, folder / "weights.safetensors"
    )
    if model.index:
        model.index.save(folder, model.catalog.stamps)
    learnable = whole.learnable()
    save_blend(folder, combiners, Counts.of(learnable, model.catalog.texts, Question.SEARCH in combiners))
    histories = learnable.to_histories(item_ids)
    histories = histories.filter(positions(histories[Columns.USER], model.log.user_ids) >= 0)
    pq.write_table(histories, folder / LEARNED, compression="zstd")
    incomplete = np.isin(whole.users, whole.users[whole.roles > Role.VALIDATION])
    pq.write_table(whole.where(incomplete).of_users().to_histories(item_ids), folder / COMPLETED, compression="zstd")


class Stored:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.description = Description.model_validate_json((folder / "model.json").read_text())
        self.plan: Plan = numpy_files.load_file(folder / "plan.safetensors")

    def suits(self, wanted: Description) -> bool:
        """Whether it can be the start of such a model."""
        own = self.description
        if not has_blend(self.folder):
            return False
        is_alike = (own.settings, own.columns) == (wanted.settings, wanted.columns)
        return is_alike and own.features in (None, wanted.features)

    def completed_histories(self) -> pa.Table:
        """As `Log.to_histories`, of the users who have events that the model did not learn from."""
        if self.description.format < 3:  # it learned from them all
            return pq.read_schema(self.folder / LEARNED).empty_table()
        return pq.ParquetFile(self.folder / COMPLETED).read()

    def user_ids(self) -> pa.Array:
        """Of the users who have a stored history. One may come twice."""
        learned = pq.ParquetFile(self.folder / LEARNED).read([Columns.USER])[Columns.USER]
        return pa.concat_arrays([*learned.chunks, self.completed_histories()[Columns.USER].combine_chunks()])

    def histories_of(self, user_ids: pa.Array) -> pa.Table:
        """The same columns, with a row for each of these users. It is null for a user who is unknown."""
        tables = [self.completed_histories(), pq.ParquetFile(self.folder / LEARNED).read()]
        known = pa.concat_tables(table.filter(pc.field(Columns.USER).isin(user_ids)) for table in tables)
        return known.take(pc.index_in(user_ids, known[Columns.USER].combine_chunks()))

    def _histories(self, catalog: Catalog) -> Log:
        return Log.of_histories(pq.ParquetFile(self.folder / LEARNED).read(), catalog.table[Columns.ITEM])

    def combiners(self) -> Combiners:
        return load_combiners(self.folder)

    def published(self, catalog: Catalog) -> Published:
        """The whole model for this catalog, whichever it was trained on."""
        log = self._histories(catalog)
        network = self.on(catalog, SPECS[self.description.name].method(self.description.settings).learned(log))
        if not has_blend(self.folder):
            return Published(network, log, None)
        if isinstance(network, ProductRanker) and network.can_be_indexed and has_index(self.folder):
            network.read_index(self.folder)
        counts = load_counts(self.folder, log, catalog.texts)
        return Published(network, log, Blend(counts, network.opinion, self.combiners(), bool(network.index)))

    def on(self, catalog: Catalog, log: Log | None = None) -> Ranker:
        """The network alone. By default, its users are those of its training."""
        name = self.description.name
        method = SPECS[name].method(self.description.settings)
        if log is None:
            log = method.learned(self._histories(catalog))
        with torch.random.fork_rng(devices=[]):  # rows that it has not learned are the same in every process
            torch.manual_seed(0)
            model = method.build(catalog, log, self.plan)
        weights = torch_files.load_file(self.folder / "weights.safetensors")
        model.load_state_dict(upgraded_weights(name, self.description.format, weights))
        return model.eval()
