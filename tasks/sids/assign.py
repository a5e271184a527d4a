"""Assign every item its ID: the one that the ledger holds for it, or else a new one."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, to_lists, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.sids.config import IdConfig
from sidflow.lib.sids.ledger import Assignments, NeedsAllItemsError, assign_ids, look_up
from sidflow.lib.sids.scheme import Scheme
from sidflow.run import Run
from sidflow.runners import ROW_BYTES, LocalRunner, Runner, Source, by_first, by_text
from sidflow.storage import store
from sidflow.storage.records import Generation, Ids, LedgerEntry, Release
from sidflow.storage.releases import read_ledger
from sidflow.tasks.sids.behaviour import load_behaviour
from sidflow.tasks.sids.codebooks import load_quantizer


@dataclass
class _Sums:
    items: int
    errors: Array
    changed: int
    changed_error: float
    total: Array
    squares: float
    second_level: Array

    def __add__(self, other: _Sums) -> _Sums:
        return _Sums(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


def _encode(runner: Runner, vectors: str, codebooks: str, device: str, target: str, keep_vectors: bool) -> _Sums:
    def encode(number: int, piece: store.Piece) -> _Sums:
        quantizer = load_quantizer(codebooks, device)
        table = piece.read()
        x = to_matrix(table["embedding"])
        changed = table["changed"].to_numpy()
        codes, errors = (np.concatenate(parts) for parts in list(zip(*quantizer.encode_blocks(x), strict=True))[1:])
        columns = [Columns.ITEM, "title"]
        if keep_vectors:
            columns.append("embedding")
        kept = table.select(columns)
        store.write_table(target, kept.append_column("codes", to_lists(codes)), number)
        moments = x.sum(0, dtype=np.float64), float(np.einsum("ij,ij->", x, x, dtype=np.float64))
        counts = Scheme.second_level(codes, quantizer.sizes)
        return _Sums(len(x), errors.sum(0), int(changed.sum()), errors[changed, -1].sum(), *moments, counts)

    return reduce(add, runner.map(encode, store.pieces(vectors), "encode"))


@dataclass
class _Assigner:
    """The two passes that assign IDs. It holds no run, so it can travel to executors."""

    folder: str
    ledger_folder: str
    codebooks: str
    behaviour: str | None
    scheme: Scheme
    generation: int
    first: bool  # the ledger is empty; any that is passed is the previous generation's

    def by_item(self, bucket: int, items: pa.Table, ledger: pa.Table) -> None:
        """Write the items, with the codes, path and separator of each that keeps its ID."""
        levels = len(self.scheme.sizes)
        codes = to_matrix(items["codes"], levels).copy()
        earlier = Assignments.from_table(ledger, levels)
        known, kept = look_up(items[Columns.ITEM], codes, earlier, self.scheme, self.first)
        codes[known] = kept.codes
        found = kept.to_table().take(pa.array(known.cumsum() - 1, mask=~known))
        items = items.drop_columns("codes").append_column("codes", to_lists(codes))
        items = items.append_column("path", found["path"]).append_column("separator", found["separator"])
        store.write_table(f"{self.folder}/coded", items, bucket)

    def by_first_code(self, partly: bool, bucket: int, items: pa.Table, ledger: pa.Table) -> tuple[int, Scheme]:
        """Write the items' IDs and the ledger's new rows. Returns the number of those, and the scheme they need."""
        levels = len(self.scheme.sizes)
        if self.first:  # what `by_item` kept of the previous generation's ledger
            ledger = items.filter(pc.field("separator").is_valid())
        order = pc.sort_indices(items[Columns.ITEM]).to_numpy()
        scheme, assignments, added = assign_ids(
            items[Columns.ITEM].combine_chunks().take(order),
            to_matrix(items["codes"], levels)[order],
            Assignments.from_table(ledger, levels),
            self.scheme,
            load_quantizer(self.codebooks),
            lambda rows: to_matrix(items["embedding"].take(order[rows])),
            first=self.first,
            partial=partly,
        )
        behaviour = load_behaviour(self.behaviour) if self.behaviour else None
        store.write_table(f"{self.folder}/sids", scheme.table(*assignments, self.generation, behaviour), bucket)
        store.write_table(f"{self.ledger_folder}/rows", added.to_table(), bucket)
        return len(added.codes), scheme


def _assignments(run: Run, entries: list[LedgerEntry]) -> Source:
    tables = [run.at(entry.folder, "rows") for entry in entries]
    return Source.of(*tables) if tables else Source([], Assignments.none(1).to_table().schema)


def assign(run: Run, generation: Generation, vectors: str, parent: Release | None) -> Ids:
    ledger = read_ledger(run.workspace, generation.number)
    codebooks = run.at(generation.quantizer)
    config = IdConfig.among(generation.recipe)
    is_same = parent and (parent.generation.number, parent.vectors) == (generation.number, vectors)
    if parent and is_same and parent.ids.restated().ledger_length == len(ledger):
        return parent.ids.restated()

    def build(folder: str) -> Ids:
        quantizer = load_quantizer(codebooks)
        rows = run.at(vectors, "rows")
        fresh = run.at(folder, "fresh")
        items = sum(piece.rows for piece in store.pieces(rows))
        sizes = list(quantizer.sizes)
        runner = run.runner(items, quantizer.width)
        # Codes are the same on any device, and an executor may have no GPU.
        device = run.config.quantizer_on_device().device if isinstance(runner, LocalRunner) else "cpu"
        sums = _encode(runner, rows, codebooks, device, fresh, keep_vectors=not config.separator)
        scheme = ledger[-1].scheme if ledger else Scheme.design(sizes, sums.second_level, config)
        inherits = (
            not ledger
            and parent
            and parent.ids.scheme.sizes == sizes
            and (scheme.separators or not parent.ids.scheme.separators)
        )
        earlier = read_ledger(run.workspace, parent.generation.number) if inherits and parent else ledger

        ledger_folder = run.workspace.new_folder("assignments")
        behaviour = generation.behaviour and run.at(generation.behaviour)
        assigner = _Assigner(
            run.at(folder), run.at(ledger_folder), codebooks, behaviour, scheme, generation.number, not ledger
        )
        buckets = run.buckets(runner, items * (ROW_BYTES + 4 * quantizer.width * (not config.separator)))
        runner.grouped(
            assigner.by_item, by_text(Columns.ITEM), [Source.of(fresh), _assignments(run, earlier)], buckets, "look up"
        )
        store.delete(fresh)

        def assign_in(buckets: int) -> list[tuple[int, Scheme]]:
            sources = [Source.of(run.at(folder, "coded")), _assignments(run, ledger)]
            return runner.grouped(
                partial(assigner.by_first_code, buckets > 1), by_first("path", "codes"), sources, buckets, "assign"
            )

        try:
            entered, schemes = zip(*assign_in(buckets), strict=True)
        except NeedsAllItemsError:
            store.delete(run.at(folder, "sids"))
            store.delete(run.at(ledger_folder))
            entered, schemes = zip(*assign_in(1), strict=True)
        scheme = max(schemes, key=lambda each: each.separators)
        if not sum(entered):
            store.delete(run.at(ledger_folder))
        variance = sums.squares / items - float((sums.total / items) @ (sums.total / items))
        return Ids(
            folder=folder,
            scheme=scheme,
            issued=LedgerEntry(folder=ledger_folder, scheme=scheme) if sum(entered) else None,
            ledger_length=len(ledger),
            items=items,
            errors=(sums.errors / items).tolist(),
            fit=1 - sums.errors[-1] / items / variance if variance > 1e-12 * sums.squares / items else 1,
            changed=sums.changed,
            changed_error=sums.changed_error / sums.changed if sums.changed else None,
        )

    inputs = (
        generation.number,
        generation.quantizer,
        vectors,
        [entry.folder for entry in ledger],
        not ledger and parent and parent.ids.folder,
    )
    return run.workspace.step("ids", inputs, Ids, build)
