"""Train a challenger, and store it. What is stored here is what is judged, and then registered."""

import logging
import time
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.devices import training_device
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.index.config import IndexConfig
from sidflow.lib.models import SPECS
from sidflow.lib.models.blend.fit import FirstStage, fit_combiners
from sidflow.lib.models.blend.ranker import Combiners
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.method import Plan
from sidflow.lib.models.common.products import ProductRanker
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.models.published import asked_from
from sidflow.lib.models.stored import Description, Stored, save
from sidflow.lib.question import Question
from sidflow.lib.ram import release_memory
from sidflow.lib.reports.comparison import Section
from sidflow.lib.training.curves import listening
from sidflow.lib.training.loop import History, seeded
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Draft, ModelRecord, Search, fingerprint
from sidflow.tasks.features.histories import read_histories
from sidflow.tasks.features.seen import read_seen, record_seen
from sidflow.tasks.features.split import Features
from sidflow.tasks.models.parts import load_catalog, model_parts
from sidflow.tasks.models.search import model_inputs, read_plan, read_sections, write_sections
from sidflow.tasks.models.trainer import Trainer
from sidflow.tracking.training import TrainingRun, training_run

logger = logging.getLogger(__name__)
MOST_NEW = 1 / 3  # of the events, for a warm start
MOST_GROWTH = 0.6  # summed over warm starts, which keep the combiners; then those are fitted again


class Trained(BaseModel):
    record: ModelRecord | None  # None where the log has no events that the model can learn from


class _Fitted(NamedTuple):
    network: Ranker
    combiners: Combiners
    comparisons: list[Section]
    history: History


def _index_if_large(model: Ranker, config: IndexConfig, rng: np.random.Generator, scores_only: bool = False) -> None:
    if isinstance(model, ProductRanker) and model.can_be_indexed and len(model.catalog) >= config.min_items:
        model.build_index(config.recall, rng, scores_only)


def _from_nothing(run: Run, trainer: Trainer, log: Log, everyone: Log, plan: Plan, tracked: TrainingRun) -> _Fitted:
    """Stop early on the validation events, fit the blend and compare there, and then learn from those too.

    `log` is the part of `everyone` that the network learns from.
    """
    rng = seeded(run.config.seed)
    with listening(tracked.add):
        model, history = trainer.from_nothing(log, plan, rng)
    comparisons = trainer.method.compare(model, Cases.held_out(log), rng)
    release_memory()
    _index_if_large(model.eval(), run.config.index, rng, scores_only=True)
    network = asked_from(everyone, model)
    questions = SPECS[trainer.name].questions()
    counted = trainer.features.folder, trainer.draft.generation.number
    first_stages: dict[Question, FirstStage] = run.kept.get("first stages", counted, dict)
    combiners = fit_combiners(everyone, model.catalog.texts, network, questions, rng, bool(model.index), first_stages)
    release_memory()
    if log.held_out.any():  # the newest are the most useful
        with listening(tracked.add):
            model = trainer.caught_up(model.eval(), log, plan, rng)
    return _Fitted(model, combiners, comparisons, history)


def _from_champion(start: Stored, catalog: Catalog, log: Log, is_new: Array, seed: int) -> Ranker:
    """The (events,) new ones count for more, as the newest did for the champion."""
    model = start.on(catalog, log.holding_out(log.held_out | is_new)).to(training_device())
    if is_new.any():
        model.refresh(is_new, seeded(seed + len(log)))  # other older events are replayed each day
    return model


def train_model(
    run: Run,
    draft: Draft,
    features: Features,
    name: str,
    search: Search | None,
    champion: ModelRecord | None,
    sharing: int = 1,
) -> Trained:
    """It starts from the `champion`, if that has the same settings and search, is not worn, and knows most of the log.

    With nothing new to learn, the result is the champion itself. `sharing` models train on the cluster at once.
    """
    spec = SPECS[name]
    settings = run.config.model_settings(name)
    data = draft.data
    inputs = model_inputs(run, draft, name)
    method = spec.method(settings)
    last = champion.folder if champion and champion.search == search and not champion.is_worn else None
    seen = read_seen(run, last)

    def train(folder: str, start: Stored | None, stack: ExitStack) -> Trained:
        began = time.monotonic()
        catalog = load_catalog(model_parts(run, draft, name))
        events, whole, profile_columns = read_histories(run, data, features, catalog.table[Columns.ITEM])
        log = method.usable(whole.learnable()).with_training()
        if not len(log):
            return Trained(record=None)
        description = Description(
            name=name,
            settings=settings,
            columns=catalog.columns,
            profile_columns=profile_columns,
            features=fingerprint(run.config.features, run.config.seed),
            users=data.users and data.users.content,
        )
        sources = [read_seen(run, search.folder if search else None)]
        if spec.reads_ids:
            sources.append(read_seen(run, draft.generation.encoder))
        is_new = seen.may_lack(data, events)[log.rows] if seen else np.ones(len(log), bool)
        growth = float(is_new.mean()) + (start.description.growth if start else 0)
        is_warm = bool(start and start.suits(description) and is_new.mean() <= MOST_NEW and growth <= MOST_GROWTH)
        origin = "the champion" if is_warm else "nothing"
        logger.info("%s: training on %s events, from %s", spec.title, f"{len(log):,}", origin)
        if start and champion and is_warm:
            is_same = (champion.metrics.get("events"), start.description.users) == (len(log), description.users)
            if is_same and not is_new.any():
                return Trained(record=champion)
        tracked = stack.enter_context(training_run(run.workspace, name, {"starts_from": origin}))
        if start and is_warm:
            plan = start.plan
            sources = [*sources, seen]
            combiners = start.combiners()
            description.growth = growth
            with listening(tracked.add):
                model = _from_champion(start, catalog, log, is_new, run.config.seed)
            metrics: dict[str, float] = {}
            baselines = read_sections(run, last)  # they are costly, so what was found from nothing is repeated
        else:
            plan = read_plan(run, search) or method.default_plan(catalog, log)
            trainer = Trainer(run, draft, features, name, catalog, folder, sharing)
            model, combiners, baselines, history = _from_nothing(run, trainer, log, whole.learnable(), plan, tracked)
            metrics = {"steps": history.steps, "share_of_plan": history.share_of_plan, "workers": history.workers}
        write_sections(run, folder, baselines, dated=not is_warm)
        release_memory()
        _index_if_large(model, run.config.index, seeded(run.config.seed))
        with store.staged(run.at(folder, "model")) as target:
            save(target, description, plan, model, combiners, whole)
        until = record_seen(run, folder, data, features, *sources).until
        metrics |= {"seconds": time.monotonic() - began, "warm_start": is_warm, "events": len(log)}
        if model.index:
            metrics |= {f"index_recall_{space}": tuning.recall for space, tuning in model.index.tunings.items()}
        record = ModelRecord(
            folder=folder, inputs=inputs, trained_until=until, search=search, metrics=metrics, training_run=tracked.id
        )
        return Trained(record=record)

    def build(folder: str) -> Trained:
        with ExitStack() as stack:
            start = Stored(stack.enter_context(store.fetched(run.at(last, "model")))) if last else None
            return train(folder, start, stack)

    return run.workspace.step(name, (inputs, features.folder, last, search), Trained, build)
