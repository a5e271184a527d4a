"""The first rows of a table that is too large for memory."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

Order = list[tuple[str, str]]


def first_rows(empty: pa.Table, parts: Iterable[pa.Table], order: Order, most: int) -> pa.Table:
    """In that order, with nulls last. It holds little more than those in memory."""
    (leading, direction), kept, wanted = order[0], empty, pc.scalar(True)
    for part in parts:
        kept = pa.concat_tables([kept, part.filter(wanted)])
        if len(kept) > 1.5 * most:
            kept = kept.take(pc.sort_indices(kept, order)[:most])
            if (last := kept[leading][-1]).is_valid:  # most later rows then need no sorting
                wanted = pc.field(leading) >= last if direction == "descending" else pc.field(leading) <= last
    return kept.take(pc.sort_indices(kept, order)[:most]).combine_chunks()
