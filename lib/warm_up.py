"""Compile the kernels of counting and of the retriever, by asking a tiny shop: `python -m sidflow.lib.warm_up`.

A first run needs them last, so a spare core can put them in numba's cache while the run makes the IDs.
"""

import os

import numpy as np
import pyarrow as pa

from sidflow.lib.columns import Columns
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.counts.texts import Texts
from sidflow.lib.models.blend.shortlists import shortlisted
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.selection import best_of

TITLES = ["steel kettle", "glass teapot", "wool scarf"]


def warm_up() -> None:
    ids = pa.array(["0", "1", "2"])
    items = pa.table({Columns.ITEM: ids, "title": TITLES})
    events = pa.table({Columns.ITEM: ids, Columns.QUERY: TITLES})
    log = Log.of(pa.table({Columns.USER: ["0"]}), np.zeros(len(events), int), events, ids)
    counts = Counts.of(log, Texts(items))
    requests = log.requests(np.arange(len(log)))
    evidence = shortlisted(counts, None, requests, 1, offers_seen=True)
    best_of(evidence.shortlists, evidence.columns["named"], 1)

    from sidflow.lib.models import SPECS  # torch takes seconds to import, and counting is needed first
    from sidflow.lib.models.common.catalog import Catalog

    catalog = Catalog(items, ["title"])
    catalog.vectors = np.eye(len(ids), dtype=np.float32)
    catalog.tokens = pa.array([["<a_0>", f"<b_{code}>"] for code in range(len(ids))])
    retriever = SPECS["retriever"].method({}).build(catalog, log, {}).eval()
    shortlisted(counts, retriever.opinion, requests, 1, offers_seen=True)


if __name__ == "__main__":
    os.nice(19)  # the run itself goes first
    warm_up()
