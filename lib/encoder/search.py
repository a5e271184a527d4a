"""Search with no history: the encoder's nearest items, blended with the catalog's words and the log's clicks."""

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.index.search import VectorSearch
from sidflow.lib.models.blend.shortlists import Network
from sidflow.lib.models.common.requests import Opinion, Requests
from sidflow.lib.ragged import Ragged


def encoder_network(encoder: Encoder, search: VectorSearch) -> Network:
    """`search` is of the catalog's unit vectors."""

    def opinion(requests: Requests, count: int, _: Ragged) -> Opinion:
        asked = encoder.queries(requests.queries).astype(np.float32)

        def figures(rows: Array, items: Array) -> dict[str, Array]:
            return {"encoder": search.vectors.products(asked, rows, items)}

        return Opinion(search.nearest(asked, count, requests.allowed, requests.hints).items, figures)

    return opinion
