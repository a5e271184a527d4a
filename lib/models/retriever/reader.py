"""A trained retriever's state for each request."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.models.common import frozen
from sidflow.lib.models.common.catalog import SKETCH_WIDTH
from sidflow.lib.models.common.frozen import as_array
from sidflow.lib.models.common.requests import Requests

if TYPE_CHECKING:
    from sidflow.lib.models.retriever.model import Retriever


class Reading(NamedTuple):
    states: Array  # (requests, width)
    content: Array | None  # (requests, any): the encoder's vectors of the queries, if there are any


class Reader:
    """What `Retriever.forward` works out at every position of a history, for the last one only."""

    def __init__(self, model: Retriever) -> None:
        self._model = model
        self._vectors = model.input_vectors
        self._start = as_array(model.start)
        self._goal = as_array(model.kinds[model.goal])
        self._norm = frozen.LayerNorm(model.norm)
        self._transformer = frozen.Transformer(model.reader)
        self._profile = frozen.Linear(model.profile)
        self._query = frozen.Linear(model.query)
        self._fuse = frozen.FeedForward(model.fuse[0])  # type: ignore[arg-type]
        self._last_norm = frozen.LayerNorm(model.fuse[1])  # type: ignore[arg-type]

    def __call__(self, requests: Requests) -> Reading:
        inputs, lengths = self._model.recent_inputs(requests)
        inputs = inputs[np.arange(inputs.shape[1]) < lengths[:, None]]
        tokens = self._vectors[inputs.clip(min=0)]
        tokens[inputs < 0] = self._start
        states = self._transformer.last_states(self._norm(tokens), lengths) + self._goal
        if requests.profiles.any():
            states += self._profile(requests.profiles)
        content = None
        if requests.searching.any():
            queries = self._model.encoded(requests.queries)
            states += self._query(queries * SKETCH_WIDTH**0.5) * queries.any(1, keepdims=True)
            content = queries[:, SKETCH_WIDTH:] if self._model.catalog.encoder else None
        return Reading(self._last_norm(self._fuse(states)), content)
