"""Write a release as fine-tuning data for a language model."""

import json
from collections.abc import Iterable
from itertools import chain

import numpy as np

from sidflow.lib.columns import Columns
from sidflow.lib.features.roles import Role
from sidflow.lib.language.sft import Conversation, about_items, next_items
from sidflow.lib.language.vocabulary import generation_token
from sidflow.readers.sid_tables import SFT_RELEASE, SFT_TABLE
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Release
from sidflow.tasks.exports.sids import export_sids, read_titles
from sidflow.tasks.features.histories import read_histories
from sidflow.tasks.features.split import split_events


def _write(location: str, conversations: Iterable[Conversation]) -> int:
    count = 0
    with store.replacing(location) as path, open(path, "w", encoding="utf-8") as file:
        for conversation in conversations:
            file.write(json.dumps(conversation) + "\n")
            count += 1
    return count


def export_sft(run: Run, release: Release, folder: str) -> dict[str, int]:
    """Returns the conversations in each file, and the number of tokens."""
    table = store.read_table(run.at(release.ids.folder, "sids"), [Columns.ITEM, "sid"]).combine_chunks()
    sids = table["sid"].to_pylist()
    splits = {}
    splits["train"] = about_items(sids, read_titles(run.workspace, release, table[Columns.ITEM]).to_pylist())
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
    generation = release.generation.number
    tokens = [*chain(*release.ids.scheme.vocabulary()), generation_token(generation)]
    store.write_bytes(f"{folder}/tokens.json", json.dumps(tokens).encode())
    export_sids(run.workspace, release, f"{folder}/{SFT_TABLE}")
    stated = {"release": release.number, "generation": generation}
    store.write_bytes(f"{folder}/{SFT_RELEASE}", json.dumps(stated).encode())
    return counts | {"tokens": len(tokens)}
