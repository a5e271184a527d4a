"""A release's items by id and by the prefix of their semantic ID."""

import re
from bisect import bisect_left, bisect_right
from typing import Any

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
        self._sids = self.table["sid"].combine_chunks()
        self.items.rows([""])  # builds its map now, and not in a request

    def of(self, item_ids: list[str]) -> list[dict[str, Any]]:
        """`item_id`, `sid` and `title` of those that the release has."""
        return self.table.take(self.items.known_rows(item_ids)).to_pylist()  # type: ignore[no-any-return]

    def below(self, prefix: str, offset: int, k: int) -> dict[str, Any]:
        """The `count` of a prefix's items, a page of those `items`, and the `children` that follow it."""
        if not re.fullmatch(f"({_TOKEN})*", prefix):
            raise InputError(f"A prefix is whole tokens, such as <a_12><b_7>, not {prefix!r:.80}.")
        start = bisect_left(self._sids, prefix, key=str)
        stop = self._end_of(prefix)
        children = []
        row = start
        while row < stop and (token := re.match(_TOKEN, str(self._sids[row])[len(prefix) :])):
            end = self._end_of(prefix + token[0], row)
            children.append({"token": token[0], "count": end - row, "example": self.table["title"][row].as_py()})
            row = end
        items = self.table[start:stop][offset : offset + k].to_pylist()
        return {"count": stop - start, "children": children, "items": items}

    def _end_of(self, prefix: str, start: int = 0) -> int:
        """The row after the last whose ID begins so."""
        return bisect_right(self._sids, prefix, start, key=lambda sid: str(sid)[: len(prefix)])
