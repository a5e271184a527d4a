"""Fit a network from nothing: in this process, or on a cluster's executors together. The models do not know which."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from safetensors.torch import load, save

from sidflow.lib.columns import Columns
from sidflow.lib.devices import choose_device, training_device
from sidflow.lib.models import SPECS
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.method import Method, Plan
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.models.common.stream import Older
from sidflow.lib.quantize.group import ProcessGroup
from sidflow.lib.ram import reuse_freed_memory
from sidflow.lib.training.curves import report
from sidflow.lib.training.loop import History, seeded
from sidflow.run import Run
from sidflow.runners import LocalRunner
from sidflow.storage import store
from sidflow.storage.records import Draft
from sidflow.tasks.features.histories import HistoryReader
from sidflow.tasks.features.split import Features, SplitStretch, latest_stretch, older_stretches
from sidflow.tasks.models.parts import load_catalog, model_parts


class _Job(NamedTuple):
    """All that an executor needs to set up a model as the driver has it."""

    method: Method[Any]
    parts: dict[str, str]
    reader: HistoryReader
    latest: SplitStretch
    older: list[SplitStretch]

    def log_of(self, stretch: SplitStretch, catalog: Catalog) -> Log:
        return self.method.usable(self.reader.of(stretch.read(), catalog.table[Columns.ITEM]).log.learnable())

    def _older_log(self, stretch: SplitStretch, catalog: Catalog) -> Log:
        return self.log_of(stretch, catalog).training()

    def from_nothing(self, catalog: Catalog, log: Log, plan: Plan, rng: np.random.Generator) -> tuple[Ranker, History]:
        model = self.method.build(catalog, log.training(), plan).to(training_device())
        model.older = [Older(each.stretch.events, partial(self._older_log, each, catalog)) for each in self.older]
        return model, model.fit(rng, model.validator(log))


def _weights(model: Ranker) -> bytes:
    return save({name: each.contiguous() for name, each in model.state_dict().items()})


@dataclass
class Trainer:
    run: Run
    draft: Draft
    features: Features
    name: str
    catalog: Catalog
    folder: str  # where the weights pass between the driver and the executors
    sharing: int  # models that train on the cluster at once

    def __post_init__(self) -> None:
        run = self.run
        data = self.draft.data
        spec = SPECS[self.name]
        self.method = spec.method(run.config.model_settings(self.name))
        self._runner = run.training_runner(data.events)
        older = older_stretches(run, data, self.features) if self.method.streams else []
        parts = model_parts(run, self.draft, self.name)
        latest = latest_stretch(run, self.features)
        self._job = _Job(self.method, parts, HistoryReader.of_run(run, data), latest, older)

    def _on_executors(
        self, fit: Callable[[Catalog, Log, np.random.Generator], tuple[Ranker, History]], model: Ranker
    ) -> History:
        """Give `model` the weights that the executors fit."""
        job = self._job
        seed = self.run.config.seed
        file = self.run.at(self.folder, "fitted.safetensors")
        device = "cpu" if self.run.config.device == "cpu" else "auto"  # an executor takes the GPU that it has, if any

        def work(rank: int, _: ProcessGroup) -> History:
            choose_device(device)
            reuse_freed_memory()
            seeded(seed)
            catalog = load_catalog(job.parts)
            fitted, history = fit(
                catalog, job.log_of(job.latest, catalog).with_training(), np.random.default_rng([seed, rank])
            )
            if rank == 0:
                store.write_bytes(file, _weights(fitted))
            return history

        history = self._runner.together(work, self.sharing)
        for point in history.points:
            report(point)
        model.load_state_dict(load(store.read_bytes(file) or b""))
        store.delete(file)
        model.to(training_device()).eval()
        return history

    def from_nothing(self, log: Log, plan: Plan, rng: np.random.Generator) -> tuple[Ranker, History]:
        """On the training events. `log` has the held-out ones too."""
        job = self._job
        if isinstance(self._runner, LocalRunner):
            return job.from_nothing(self.catalog, log, plan, rng)
        model = self.method.build(self.catalog, log.training(), plan)
        return model, self._on_executors(lambda catalog, log, rng: job.from_nothing(catalog, log, plan, rng), model)

    def caught_up(self, model: Ranker, log: Log, plan: Plan, rng: np.random.Generator) -> Ranker:
        """A copy that has trained on the held-out events too."""
        method = self.method
        if isinstance(self._runner, LocalRunner):
            return method.caught_up(model.state_dict(), self.catalog, log, plan, rng)[0]
        start = self.run.at(self.folder, "start.safetensors")
        store.write_bytes(start, _weights(model))

        def fit(catalog: Catalog, log: Log, rng: np.random.Generator) -> tuple[Ranker, History]:
            return method.caught_up(load(store.read_bytes(start) or b""), catalog, log, plan, rng)

        whole = method.build(self.catalog, log, plan)
        self._on_executors(fit, whole)
        store.delete(start)
        return whole
