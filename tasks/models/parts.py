"""The files of each model. They include the release's catalog, so no version offers an item that its release lacks."""

import pyarrow as pa

from sidflow.lib.columns import Columns
from sidflow.lib.encoder.documents import text_columns
from sidflow.lib.models import SPECS
from sidflow.lib.models.common.catalog import Catalog
from sidflow.run import Run
from sidflow.serving.catalog import read_catalog
from sidflow.storage import store
from sidflow.storage.records import Data, Draft, Folder
from sidflow.tasks.sids import behaviour, codebooks


def described_catalog(run: Run, catalog: str) -> str:
    """The table of the ids and the columns that hold words. Costs, stock and the like stay out of the registry."""

    def build(folder: str) -> Folder:
        pieces = store.pieces(run.at(catalog, "rows"))
        columns = [Columns.ITEM, *text_columns(pieces[0].read())]
        for number, piece in enumerate(pieces):
            store.write_table(run.at(folder, "rows"), piece.read(columns), number)
        return Folder(folder=folder)

    return run.at(run.workspace.step("described-items", catalog, Folder, build).folder, "rows")


def catalog_ids(run: Run, data: Data) -> pa.Array:
    return store.read_table(run.at(data.catalog.folder, "rows"), [Columns.ITEM])[Columns.ITEM].combine_chunks()


def load_catalog(parts: dict[str, str], columns: list[str] | None = None) -> Catalog:
    """`columns` are the attributes that the model reads: by default, all that hold words."""
    if columns is None:
        columns = store.schema(parts["catalog"]).names[1:] if "catalog" in parts else []
    return read_catalog(parts, columns)


def model_parts(run: Run, release: Draft, model: str) -> dict[str, str]:
    generation, record = release.generation, release.models.get(model)
    parts = {"model": run.at(record.folder, "model")} if record and record.folder else {}
    if model in SPECS and not SPECS[model].reads_ids:
        return parts | {"catalog": described_catalog(run, release.data.catalog.folder)}
    parts["vectors"] = run.at(release.vectors, "rows")
    if generation.encoder:
        parts["encoder"] = run.at(generation.encoder, "model")
    if model != "encoder":
        parts["sids"] = run.at(release.ids.folder, "sids")
    if model == "tokenizer":
        parts["quantizer"] = run.at(generation.quantizer, codebooks.FILE)
        if generation.behaviour:
            parts["behaviour"] = run.at(generation.behaviour, behaviour.FILE)
    return parts
