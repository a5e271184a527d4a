"""A release's items by id and by the prefix of their semantic ID."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.idmap import IdMap, positions
from sidflow.storage import store
from sidflow.storage.records import Release
from sidflow.storage.workspace import Workspace

_TOKEN = r"<[^<>]+>"


class Listing:
    def __init__(self, workspace: Workspace, release: Release) -> None:
        sids = store.read_table(workspace.at(release.ids.folder, "sids"), [Columns.ITEM, "sid"]).sort_by("sid")
        titles = store.read_table(workspace.at(release.vectors, "rows"), [Columns.ITEM, "title"])
        own = titles["title"].take(positions(sids[Columns.ITEM], titles[Columns.ITEM]))
        self.table = sids.append_column("title", own).combine_chunks()
        self.items = IdMap(self.table[Columns.ITEM])

    def of(self, item_ids: list[str]) -> list[dict[str, Any]]:
        """`item_id`, `sid` and `title` of those that the release has."""
        return self.table.take(self.items.known_rows(item_ids)).to_pylist()  # type: ignore[no-any-return]

    def below(self, prefix: str, offset: int, k: int) -> dict[str, Any]:
        """The `count` of a prefix's items, a page of those `items`, and the `children` that follow it."""
        if not re.fullmatch(f"({_TOKEN})*", prefix):
            raise InputError(f"A prefix is whole tokens, such as <a_12><b_7>, not {prefix!r:.80}.")
        found = self.table.filter(pc.starts_with(self.table["sid"], prefix))
        rests = pc.utf8_slice_codeunits(found["sid"], len(prefix))
        tokens = pc.struct_field(pc.extract_regex(rests, f"^(?P<token>{_TOKEN})"), "token")
        groups = pa.table({"token": tokens, "title": found["title"]}).drop_null().group_by("token", use_threads=False)
        children = groups.aggregate([([], "count_all"), ("title", "first")])
        children = children.rename_columns({"count_all": "count", "title_first": "example"})
        return {"count": len(found), "children": children.to_pylist(), "items": found[offset : offset + k].to_pylist()}
