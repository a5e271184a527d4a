"""Search with no history: the encoder's nearest items, blended with the catalog's words and the log's clicks."""

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.likeness import pair_products
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.index.exact import nearest
from sidflow.lib.models.blend.shortlists import Network
from sidflow.lib.models.common.requests import Opinion, Requests
from sidflow.lib.ragged import Ragged


def encoder_network(encoder: Encoder, vectors: Array) -> Network:
    """`vectors` are the (items, width) unit vectors of the catalog."""

    def opinion(requests: Requests, count: int, _: Ragged) -> Opinion:
        asked = encoder.queries(requests.queries).astype(np.float32)

        def figures(rows: Array, items: Array) -> dict[str, Array]:
            return {"encoder": pair_products(asked, vectors, rows, items)}

        among = None if requests.allowed is None else np.flatnonzero(requests.allowed)
        return Opinion(nearest(asked, vectors, count, among)[1], figures)

    return opinion
