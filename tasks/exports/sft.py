"""Write a release as fine-tuning data for a language model."""

import json
from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.features.roles import Role
from sidflow.lib.idmap import positions
from sidflow.lib.models.retriever.sft import Conversation, about_items, next_items
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Release
from sidflow.tasks.features.histories import read_histories
from sidflow.tasks.features.split import split_events


def _write(location: str, conversations: Iterable[Conversation]) -> int:
    with store.replacing(location) as path, open(path, "w", encoding="utf-8") as file:
        return sum(bool(file.write(json.dumps(each) + "\n")) for each in conversations)


def export_sft(run: Run, release: Release, folder: str) -> dict[str, int]:
    """Returns the conversations in each file, and the number of tokens."""
    table = store.read_table(run.at(release.ids.folder, "sids"), [Columns.ITEM, "sid"]).combine_chunks()
    shown = store.read_table(run.at(release.vectors, "rows"), [Columns.ITEM, "title"])
    titles = pc.if_else(pc.equal(shown["title"], shown[Columns.ITEM]), None, shown["title"])
    sids, splits = table["sid"].to_pylist(), {}
    splits["train"] = about_items(sids, titles.take(positions(table[Columns.ITEM], shown[Columns.ITEM])).to_pylist())
    splits["validation"] = iter(())
    if release.data.events:
        features = split_events(run, release.data)
        log = read_histories(run, release.data, features, table[Columns.ITEM]).log
        log = log.where(log.roles != Role.SURPLUS)
        # The user's model is not judged here, so it may train on the events that judge ours.
        training = log.where(~log.held_out)
        splits["train"] = chain(splits["train"], next_items(training, np.arange(len(training)), sids))
        splits["validation"] = next_items(log, np.flatnonzero(log.held_out), sids)
    counts = {name: _write(f"{folder}/{name}.jsonl", conversations) for name, conversations in splits.items()}
    tokens = list(chain(*release.ids.scheme.vocabulary()))
    store.write_bytes(f"{folder}/tokens.json", json.dumps(tokens).encode())
    return counts | {"tokens": len(tokens)}
