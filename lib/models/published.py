"""A trained model as it answers: its network, blended with counts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.models.blend.ranker import Blend
from sidflow.lib.models.blend.shortlists import Network
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.models.common.requests import Opinion, Ranked, Requests
from sidflow.lib.ragged import Ragged


def asked_from(log: Log, network: Ranker) -> Network:
    """The network, for requests whose users are rows of another log."""
    users = np.append(log.users_in(network.log), -1)

    def opinion(requests: Requests, count: int, barred: Ragged) -> Opinion:
        return network.opinion(replace(requests, users=users[requests.users]), count, barred)

    return opinion


@dataclass
class Published:
    """A request's users are rows of `log`, and of the network's own."""

    network: Ranker
    log: Log  # the stored histories
    blend: Blend | None  # a model from before format 3 has none

    @cached_property
    def catalog(self) -> Catalog:
        return self.network.catalog

    def offers_seen(self, requests: Requests) -> Array:
        """(requests,), by default."""
        return self.blend.offers_seen(requests) if self.blend else requests.searching

    def blends(self, counts: bool = True, mode: str = "hybrid") -> bool:
        """Without `counts`, or in a `mode` of the retriever that names one of its heads, the network answers alone."""
        return bool(self.blend) and counts and mode == "hybrid"

    def rank(
        self,
        requests: Requests,
        k: int,
        exclude_seen: bool | None = None,
        candidates: list[Array | None] | None = None,
        counts: bool = True,
        **options: Any,
    ) -> Ranked:
        if self.blend and self.blends(counts, options.get("mode", "hybrid")):
            return self.blend.rank(requests, k, exclude_seen, candidates)
        drop_seen = ~self.offers_seen(requests) if exclude_seen is None else exclude_seen
        return self.network.rank(requests, k, drop_seen, candidates, **options)
