"""Train a challenger, judge it against the champion, then bring it up to date on the events that judged it."""

import logging
import time
from contextlib import nullcontext
from dataclasses import replace

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import compare
from sidflow.lib.evaluation.ranking import ndcg
from sidflow.lib.idmap import positions
from sidflow.lib.models import SPECS, title_of
from sidflow.lib.models import stored as methods
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.reports import scoring
from sidflow.lib.reports.comparison import comparison_report
from sidflow.lib.training.loop import best_device, seeded
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Challenger, ModelRecord, Release, Search
from sidflow.tasks.features.build import build_features
from sidflow.tasks.features.histories import Seen, read_log
from sidflow.tasks.models.parts import load_catalog, model_parts
from sidflow.tasks.models.search import read_plan, read_sections, write_sections

logger = logging.getLogger(__name__)
SEEN, REPORT = "seen.json", "report.html"
LEAST_WARM_EFFORT = 0.1
ENOUGH_FRESH = 500  # held-out events, for a model that starts from nothing to train on all the older ones


class _Training:
    def __init__(self, run: Run, draft: Release, name: str, search: Search | None, parent: Release | None) -> None:
        """`parent` is the release of the champion, if there is one."""
        self.run, self.draft, self.name, self.search, self.parent = run, draft, name, search, parent
        self.last = parent.models[name] if parent else ModelRecord()
        self.same_ids = name != "retriever" or not parent or parent.generation.number == draft.generation.number
        self.method, self.title = SPECS[name].method(run.config.model_settings(name)), title_of(name)

    def _judged(self, model: Ranker, log: Log, champion: methods.Stored) -> tuple[Array, Array]:
        """The ranks that the challenger and the champion give the held-out events, on the items that both can offer."""
        assert self.parent
        catalog = model.catalog if self.same_ids else load_catalog(model_parts(self.run, self.parent, self.name))
        rows = positions(model.catalog.table[Columns.ITEM], catalog.table[Columns.ITEM])
        log = log.where(rows[log.items] >= 0)
        theirs = replace(log, items=rows[log.items])
        rival = champion.on(replace(catalog, columns=champion.description.columns), theirs.training())
        return Cases.held_out(log).ranks(model), Cases.held_out(theirs).ranks(rival)

    def challenger(self, folder: str, inputs: str, champion: methods.Stored | None) -> Challenger:
        run, data, method, search, last = self.run, self.draft.data, self.method, self.search, self.last
        features, catalog = build_features(run, data), load_catalog(model_parts(run, self.draft, self.name))
        began, rng = time.monotonic(), seeded(run.config.seed)
        events = read_log(
            run, data, features, catalog, run.workspace.read(Seen, f"{last.folder}/{SEEN}") if champion else None
        )
        log, fresh = method.usable(events.log), method.usable(events.log_of_fresh)
        if not len(log.training()):
            return Challenger(unable="it needs events" + " with a user_id" * (self.name != "retriever"))
        description = methods.Description(
            name=self.name,
            settings=run.config.model_settings(self.name),
            columns=catalog.columns,
            profile_columns=events.profile_columns,
        )

        start = (
            champion if champion and champion.suits(description) and self.same_ids and last.search == search else None
        )
        log = fresh if start or fresh.held_out.sum() >= ENOUGH_FRESH else log
        plan = start.plan if start else read_plan(run, search) or method.default_plan(catalog, log)
        model = start.on(catalog, log.training()) if start else method.build(catalog, log.training(), plan)
        cases, effort = Cases.held_out(log), min(1, max(LEAST_WARM_EFFORT, 2 * events.fresh_share)) if start else 1
        logger.info(
            "%s: training on %s events, from %s", self.title, f"{len(log):,}", "the champion" if start else "nothing"
        )
        model.to(best_device()).fit(rng, cases.validator(model), effort)
        judged = self._judged(model, fresh, champion) if champion else None

        # Baselines are costly, so a warm start repeats what was found when the model last started from nothing.
        baselines = read_sections(run, last.folder) if start else method.compare(model, cases, rng)
        write_sections(run, folder, baselines, dated=not start)
        (saving, own), scored = method.describe(model, cases), scoring.against_popularity(self.title, model, cases)
        verdict = f"{scored.sentence} {saving}".strip()
        sections = [
            *baselines,
            *read_sections(run, search.folder if search else None),
            *own,
            *scored.sections,
            *scoring.against_champion(judged),
        ]
        store.write_bytes(run.at(folder, REPORT), comparison_report(f"{self.title} report", verdict, sections).encode())

        with store.staged(run.at(folder, "model")) as target:
            methods.save(target, description, plan, method.brought_up_to_date(model, log, plan, rng))
        run.workspace.write(f"{folder}/{SEEN}", seen := Seen.of(data, features))
        metrics = scored.metrics | {"seconds": time.monotonic() - began, "warm_start": start is not None}
        return Challenger(
            record=ModelRecord(folder=folder, inputs=inputs, trained_until=seen.until, search=search, metrics=metrics),
            report=f"{folder}/{REPORT}",
            summary=f"{self.title}: {verdict}",
            comparison=judged and compare(ndcg(judged[0], 10), ndcg(judged[1], 10), run.config.gates.tolerance),
        )


def train_model(
    run: Run, draft: Release, parent: Release | None, name: str, search: Search | None, inputs: str
) -> Challenger:
    """`inputs` is the fingerprint of all that the model depends on, but for the champion and the search."""
    last, as_of = parent.models.get(name) if parent else None, draft.data.as_of
    seen_the_future = last and last.trained_until and as_of and as_of < last.trained_until
    champion = last.folder if last and not seen_the_future else None

    def build(folder: str) -> Challenger:
        with store.fetched(run.at(champion, "model")) if champion else nullcontext() as path:
            training = _Training(run, draft, name, search, parent if champion else None)
            return training.challenger(folder, inputs, methods.Stored(path) if path else None)

    return run.workspace.step(name, (inputs, champion, search, run.config.gates.tolerance), Challenger, build)
