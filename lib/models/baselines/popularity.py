"""The same most chosen items for everyone."""

import numpy as np
from torch import Tensor

from sidflow.lib.models.common.log import Requests
from sidflow.lib.models.common.ranker import Ranker, Validate
from sidflow.lib.training.loop import History


class Popularity(Ranker):
    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        return History()

    def scores(self, requests: Requests) -> Tensor:
        return self.popularity.expand(len(requests), -1)
