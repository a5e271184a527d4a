"""The files of each model. They include the release's catalog, so no version offers an item that its release lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from sidflow.lib.columns import Columns
from sidflow.lib.counts.texts import searched_columns
from sidflow.lib.encoder.documents import text_columns
from sidflow.lib.models import SPECS
from sidflow.lib.models.common.catalog import Catalog
from sidflow.run import Run
from sidflow.serving.catalog import read_catalog
from sidflow.storage import store
from sidflow.storage.records import Data, Draft, Folder, Index
from sidflow.tasks.features.split import item_ids
from sidflow.tasks.sids import behaviour, codebooks

if TYPE_CHECKING:
    from sidflow.lib.models.published import Published
    from sidflow.lib.models.stored import Stored


def described_catalog(run: Run, catalog: str) -> str:
    """The table of the ids and the columns that hold words."""

    def build(folder: str) -> Folder:
        pieces = store.pieces(run.at(catalog, "rows"))
        columns = [Columns.ITEM, *text_columns(pieces[0].read())]
        for number, piece in enumerate(pieces):
            store.write_table(run.at(folder, "rows"), piece.read(columns), number)
        return Folder(folder=folder)

    return run.at(run.workspace.step("described-items", catalog, Folder, build).folder, "rows")


def searched_names(run: Run, catalog: str, columns: list[str] | None) -> dict[str, str]:
    """As `searched_columns`. `columns` are `encoder.text_columns`."""
    first = store.pieces(run.at(catalog, "rows"))[0].read()
    return searched_columns(first.column_names, text_columns(first) if columns is None else columns)


def searched_tables(run: Run, catalog: str, names: dict[str, str]) -> Iterator[pa.Table]:
    """The pieces of the table that `Texts` takes."""
    for piece in store.pieces(run.at(catalog, "rows")):
        table = piece.read(list(dict.fromkeys(names.values())))
        yield pa.table({new: table[old] for new, old in names.items()})


def searched_catalog(run: Run, catalog: str, columns: list[str] | None) -> str:
    def build(folder: str) -> Folder:
        for number, table in enumerate(searched_tables(run, catalog, searched_names(run, catalog, columns))):
            store.write_table(run.at(folder, "rows"), table, number)
        return Folder(folder=folder)

    return run.at(run.workspace.step("searched-items", (catalog, columns), Folder, build).folder, "rows")


def index_parts(run: Run, index: Index) -> dict[str, str]:
    return {"index": run.at(index.base, "index"), "changes": run.at(index.changes, "changes")}


def release_texts(run: Run, release: Draft) -> str:
    return searched_catalog(run, release.data.catalog.folder, release.generation.recipe.get("encoder.text_columns"))


def catalog_ids(run: Run, data: Data) -> pa.Array:
    return item_ids(run.at(data.catalog.folder, "rows"))


def load_catalog(parts: dict[str, str], columns: list[str] | None = None) -> Catalog:
    """`columns` are the attributes that the model reads: by default, all that hold words."""
    if columns is None:
        columns = store.schema(parts["catalog"]).names[1:] if "catalog" in parts else []
    return read_catalog(parts, columns)


def model_parts(run: Run, release: Draft, model: str) -> dict[str, str]:
    generation = release.generation
    record = release.models.get(model)
    parts = {"model": run.at(record.folder, "model")} if record and record.folder else {}
    if model in SPECS and not SPECS[model].reads_ids:
        return parts | {"catalog": described_catalog(run, release.data.catalog.folder)}
    parts |= index_parts(run, release.index) if release.index else {"vectors": run.at(release.vectors, "rows")}
    if generation.encoder:
        parts["encoder"] = run.at(generation.encoder, "model")
    if model != "tokenizer" and not release.index:
        parts["texts"] = release_texts(run, release)
    if model == "encoder" and generation.blend:
        parts["blend"] = run.at(generation.blend, "model")
    if model != "encoder":
        parts["sids"] = run.at(release.ids.folder, "sids")
    if model == "tokenizer":
        parts["quantizer"] = run.at(generation.quantizer, codebooks.FILE)
        if generation.behaviour:
            parts["behaviour"] = run.at(generation.behaviour, behaviour.FILE)
    return parts


def registered_parts(run: Run, release: Draft, model: str) -> dict[str, str]:
    """With the tables that only filters and answers read."""
    parts = model_parts(run, release, model)
    if model == "tokenizer":
        return parts
    return parts | {
        "attributes": run.at(release.data.catalog.folder, "rows"),
        "sids": run.at(release.ids.folder, "sids"),
    }


@contextmanager
def stored_model(run: Run, release: Draft, name: str) -> Iterator[tuple[Stored, Published]]:
    """A trained model's files, and the model that they give on the release's catalog."""
    from sidflow.lib.devices import training_device
    from sidflow.lib.models.stored import Stored  # these import torch

    parts = model_parts(run, release, name)
    with store.fetched(parts["model"]) as folder:
        stored = Stored(folder)
        model = stored.published(load_catalog(parts, stored.description.columns))
        model.network.to(training_device())
        yield stored, model
