"""What a flow needs to know of a kind of model. Its `ModelSpec` names it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sidflow.lib.arrays import Array
from sidflow.lib.devices import training_device
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.reports.comparison import Section
from sidflow.lib.settings import Settings
from sidflow.lib.training.loop import History

CATCH_UP_EFFORT = 0.25
LONG_LOG = 1_000_000  # events. Past that each trial takes its whole time, so searches and comparisons try less.
Plan = dict[str, Array]  # the choices that fix a model's shape, such as a search's result


class Searched(NamedTuple):
    plan: Plan
    sections: list[Section]


class Method[Config: Settings](ABC):
    streams = False  # whether its models read `Ranker.older`

    def __init__(self, config: Config) -> None:
        self.config = config

    def usable(self, log: Log) -> Log:
        """The events that it learns from."""
        return self.learned(log.of_users())

    def learned(self, log: Log) -> Log:
        """The same, of a log that has only such users. They keep their rows."""
        return log

    @abstractmethod
    def default_plan(self, catalog: Catalog, log: Log) -> Plan:
        """When nothing has been searched."""

    def search(self, catalog: Catalog, log: Log, rng: np.random.Generator) -> Searched:
        """`log` has its held-out events."""
        return Searched(self.default_plan(catalog, log), [])

    @abstractmethod
    def build(self, catalog: Catalog, log: Log, plan: Plan) -> Ranker: ...

    def caught_up(
        self, weights: Mapping[str, Tensor], catalog: Catalog, log: Log, plan: Plan, rng: np.random.Generator
    ) -> tuple[Ranker, History]:
        """From the weights that the training events gave, a model that has trained on the held-out ones too."""
        whole = self.build(catalog, log, plan).to(training_device())
        whole.load_state_dict(weights)
        return whole, whole.fit(rng, None, CATCH_UP_EFFORT)

    def compare(self, model: Ranker, cases: Cases, rng: np.random.Generator) -> list[Section]:
        """Against its baselines, after training from nothing."""
        return []

    def describe(self, model: Ranker, cases: Cases) -> tuple[str, list[Section]]:
        """After any training: what it saves, in a sentence, and any sections of its own."""
        return "", []
