"""Give every item of the catalog its vector. An item whose text is unchanged keeps the one that it has."""

import hashlib
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from sidflow.lib.arrays import Array, to_lists, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.digests import column_digests, combined, digests
from sidflow.lib.encoder.documents import Documents, text_columns
from sidflow.lib.encoder.encoder import from_company
from sidflow.lib.errors import InputError, some
from sidflow.lib.idmap import positions
from sidflow.readers.vectors import vector_width
from sidflow.run import Run
from sidflow.runners import Source, by_text
from sidflow.storage import store
from sidflow.storage.leases import named_folders
from sidflow.storage.records import Data, Release, fingerprint
from sidflow.tasks.sids.encoder import load_encoder

MOST_LINKS = 200_000
MOST_LENDERS, MOST_SKIPPED = 50, 0.25  # earlier tables; and their outdated rows, as a share of the catalog
MOVED = 0.02  # a given vector counts as changed when its squared move passes this share of its squared length


class Embedded(BaseModel):
    """The table `rows`: item_id, title, digest (of the text), changed (since the fit) and embedding."""

    folder: str


class Content(BaseModel):
    fingerprint: str


def _heaviest_links(table: str, column: str, other: str, ids: pa.Array) -> pa.Table:
    links = store.read_table(table, [column, other, "weight"]).filter(pc.field(column).isin(ids))
    links = links.sort_by([("weight", "descending"), (column, "ascending"), (other, "ascending")])[:MOST_LINKS]
    return links.combine_chunks().rename_columns([Columns.ITEM, "other", "weight"])


def _placed_by_behaviour(
    run: Run, catalog: str, encoder_folder: str, previous: str | None, pairs: Callable[[pa.Array], str]
) -> pa.Table | None:
    """Vectors for new items with no text: the mean of their queries, and of the items seen with them."""
    encoder = load_encoder(encoder_folder)
    pieces = store.pieces(catalog)
    tables = (piece.read() for piece in pieces)
    blank = pa.concat_tables(table.filter(encoder.knows_nothing_of(table)).select([Columns.ITEM]) for table in tables)
    if previous and len(blank):
        for piece in store.pieces(previous):
            blank = blank.filter(positions(blank[Columns.ITEM], piece.read([Columns.ITEM])[Columns.ITEM]) < 0)
    if not len(blank):
        return None
    ids = blank[Columns.ITEM].combine_chunks()
    folder = run.at(pairs(ids))
    asked = _heaviest_links(f"{folder}/pairs", Columns.ITEM, Columns.QUERY, ids)
    sides = (Columns.ITEM, "other_id"), ("other_id", Columns.ITEM)
    beside = pa.concat_tables(_heaviest_links(f"{folder}/neighbours", *side, ids) for side in sides)
    others = pa.concat_tables(
        piece.read().filter(pc.field(Columns.ITEM).isin(pc.unique(beside["other"]))) for piece in pieces
    )
    others = others.filter(~encoder.knows_nothing_of(others))
    beside = beside.filter(positions(beside["other"], others[Columns.ITEM]) >= 0)
    links = pa.concat_tables([asked, beside])
    placed = pa.table({Columns.ITEM: pc.unique(links[Columns.ITEM])})
    company = np.concatenate(
        [encoder.queries(asked["other"]), encoder.items(others)[positions(beside["other"], others[Columns.ITEM])]]
    )
    rows = positions(links[Columns.ITEM], placed[Columns.ITEM])
    vectors = from_company(encoder.items(placed), rows, company, links["weight"].to_numpy())
    return placed.append_column("embedding", to_lists(vectors))


def _text_digests(folder: str, items: pa.Table) -> Array:
    return digests(
        pc.binary_join_element_wise(Documents.of_items(items, load_encoder(folder).columns).texts(), "", ".")
    )


def _from_text(folder: str, items: pa.Table, old: pa.Table | None, rows: Array, placed: pa.Table | None) -> Array:
    """`rows` has each item's row of `old` with the same text, or -1."""
    same = rows >= 0 if old else np.zeros(len(items), bool)
    fresh = load_encoder(folder).items(items.filter(~same))
    vectors = np.empty((len(items), fresh.shape[1]), np.float32)
    vectors[~same] = fresh
    if old:
        vectors[same] = to_matrix(old["embedding"])[rows[same]]
    if placed:
        rows = positions(items[Columns.ITEM], placed[Columns.ITEM])
        vectors[rows >= 0] = to_matrix(placed["embedding"])[rows[rows >= 0]]
    return vectors


def _from_given(
    items: pa.Table, old: pa.Table | None, old_rows: Array, given: pa.Table, width: int
) -> tuple[Array, Array]:
    """The vectors, and which have hardly moved from their `old_rows`."""
    rows = positions(items[Columns.ITEM], given[Columns.ITEM])
    if (rows < 0).any():
        raise InputError(f"Items of the catalog have no vector: {some(items['item_id'].filter(rows < 0))}. Add them.")
    vectors = to_matrix(given["embedding"], width)[rows]
    same = old_rows >= 0
    if old:
        same &= ((to_matrix(old["embedding"])[old_rows] - vectors) ** 2).sum(1) <= MOVED * (vectors**2).sum(1)
    return vectors, same


def content_of(run: Run, catalog: str, columns: list[str]) -> str:
    """The fingerprint of the ids, and of these columns or else all that hold words."""

    def build(_: str) -> Content:
        pieces = store.pieces(run.at(catalog, "rows"))
        digest = hashlib.sha256()
        first = pieces[0].read()
        names = [Columns.ITEM, *(name for name in columns or text_columns(first) if name in first.column_names)]
        for table in (piece.read(names) for piece in pieces):
            digest.update(combined(*(column_digests(column) for column in table.columns)).tobytes())
        return Content(fingerprint=fingerprint(names, digest.hexdigest()))

    return run.workspace.step("item-content", (catalog, columns), Content, build).fingerprint


def has_same_content(run: Run, data: Data, base: Release) -> bool:
    """Whether the release's vectors still serve, as when only prices or stock have changed."""
    if data.vectors != base.data.vectors:
        return False
    old = base.data.catalog.folder
    new = data.catalog.folder
    encoder = base.generation.encoder
    if old == new:
        return True
    columns = load_encoder(run.at(encoder)).columns if encoder else []
    return content_of(run, old, columns) == content_of(run, new, columns)


def lenders(run: Run, vectors: str) -> list[str]:
    """The folders of earlier vectors that this one borrows rows from."""
    return sorted(named_folders(*(piece.file for piece in store.pieces(run.at(vectors, "rows")))) - {vectors})


def _may_borrow(run: Run, data: Data, previous: str) -> bool:
    """A large table takes its unchanged rows from the one before, until too many files and rows are in the way."""
    pieces = store.pieces(run.at(previous, "rows"))
    is_tidy = sum(len(piece.skipped) for piece in pieces) <= MOST_SKIPPED * data.catalog.rows
    return data.catalog.rows >= run.config.index.min_items and is_tidy and len(lenders(run, previous)) < MOST_LENDERS


def _borrow_all_but(target: str, pieces: list[store.Piece], outdated: pa.Array) -> None:
    ids = pa.concat_tables(piece.read([Columns.ITEM]) for piece in pieces)[Columns.ITEM]
    gone = np.split(positions(ids, outdated) >= 0, np.cumsum([piece.rows for piece in pieces[:-1]], dtype=int))
    store.borrow(target, [piece.without(np.flatnonzero(rows)) for piece, rows in zip(pieces, gone, strict=True)])


def embed(
    run: Run, data: Data, encoder: str | None, previous: str | None, pairs: Callable[[pa.Array], str]
) -> Embedded:
    """`previous` is a folder of vectors from the same generation. `pairs` counts those of the items with no text."""
    catalog = run.at(data.catalog.folder, "rows")
    old_rows = previous and run.at(previous, "rows")
    model = encoder and run.at(encoder)
    borrows = bool(model and previous and _may_borrow(run, data, previous))

    def build(folder: str) -> Embedded:
        target = run.at(folder, "rows")
        sources = {"items": Source.of(catalog)}
        if old_rows:
            sources["old"] = Source.of(
                old_rows, columns=[Columns.ITEM, "digest", "changed", "title" if borrows else "embedding"]
            )
        if model:
            width = load_encoder(model).queries(pa.array([""])).shape[1]
            if placed := _placed_by_behaviour(run, catalog, model, old_rows, pairs):
                store.write_table(run.at(folder, "placed"), placed)
                sources["given"] = Source.of(run.at(folder, "placed"))
        else:
            assert data.vectors
            sources["given"] = Source.of(run.at(data.vectors.folder, "rows"))
            width = vector_width(sources["given"].pieces[0])
        columns = load_encoder(model).columns if model else text_columns(sources["items"].pieces[0].read())
        title = next((name for name in columns if name in sources["items"].layout.names), Columns.ITEM)
        names = list(sources)
        later = previous is not None

        def embed_bucket(bucket: int, *tables: pa.Table) -> pa.Array:
            """Returns the ids of the old rows that must not be borrowed."""
            items, old, given = map(dict(zip(names, tables, strict=True)).get, ("items", "old", "given"))
            assert items is not None
            shown = pc.coalesce(pc.utf8_slice_codeunits(items[title], 0, 200), items[Columns.ITEM])
            rows = positions(items[Columns.ITEM], old[Columns.ITEM]) if old else np.full(len(items), -1)
            outdated = pa.array([], pa.string())
            if model:
                texts = _text_digests(model, items)
                same = (rows >= 0) & (old["digest"].to_numpy()[rows] == texts) if old else rows >= 0
                if borrows and old:
                    kept = same & np.asarray(pc.equal(shown, old["title"].take(rows.clip(min=0))))
                    outdated = old[Columns.ITEM].take(np.delete(np.arange(len(old)), rows[kept])).combine_chunks()
                    items = items.filter(~kept)
                    shown = shown.filter(~kept)
                    rows = rows[~kept]
                    texts = texts[~kept]
                    same = same[~kept]
                vectors = _from_text(model, items, None if borrows else old, np.where(same, rows, -1), given)
            else:
                vectors, same = _from_given(items, old, rows, given, width)
                texts = np.zeros(len(items), np.uint64)
            changed = ~same & later
            if old:
                changed |= same & old["changed"].to_numpy()[rows]
            columns = {Columns.ITEM: items[Columns.ITEM], "title": shown, "digest": texts, "changed": changed}
            store.write_table(target, pa.table(columns | {"embedding": to_lists(vectors)}), bucket)
            return outdated

        runner = run.runner(data.catalog.rows, width)
        buckets = run.buckets(runner, 4 * width * data.catalog.rows)
        outdated = runner.grouped(embed_bucket, by_text(Columns.ITEM), list(sources.values()), buckets, "embed")
        if borrows:
            _borrow_all_but(target, sources["old"].pieces, pa.concat_arrays(outdated))
        return Embedded(folder=folder)

    inputs = data.catalog.folder, data.vectors and data.vectors.folder, encoder, previous, borrows
    return run.workspace.step("vectors", inputs, Embedded, build)
