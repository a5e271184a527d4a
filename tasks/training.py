"""Train a challenger, judge it against the champion, then bring it up to date on the events that judged it."""

import time
from dataclasses import replace
from datetime import UTC, datetime

from safetensors.numpy import load

from sidflow import store
from sidflow.lib import methods
from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.paired import compare
from sidflow.lib.evaluation.ranking import ndcg
from sidflow.lib.idmap import positions
from sidflow.lib.ranking.catalog import Catalog
from sidflow.lib.ranking.log import Log
from sidflow.lib.ranking.method import quality
from sidflow.lib.ranking.ranker import Cases, Popularity, Ranker
from sidflow.lib.reports import Row, Section, Sections, comparison_report
from sidflow.lib.training import best_device, seeded
from sidflow.records import Challenger, ModelRecord, Release, Search
from sidflow.run import Run
from sidflow.tasks.features import build_features
from sidflow.tasks.histories import Seen, read_log
from sidflow.tasks.parts import load_catalog, model_parts
from sidflow.tasks.search import PLAN, SECTIONS

SEEN, REPORT = "seen.json", "report.html"
LEAST_WARM_EFFORT = 0.1
ENOUGH_FRESH = 500  # held-out events, for a model that starts from nothing to train on all the older ones


def _sections(run: Run, folder: str) -> list[Section]:
    return Sections.validate_json(store.read_bytes(run.at(folder, SECTIONS)) or b"[]")


def _judge(run: Run, name: str, model: Ranker, log: Log, champion: methods.Stored, release: Release) -> tuple[Array, Array]:
    """The ranks that the challenger and the champion give the held-out events. `release` has the champion's IDs."""
    catalog = model.catalog if name != "retriever" else load_catalog(model_parts(run, release, name))
    rows = positions(model.catalog.table["item_id"], catalog.table["item_id"])
    log = log.where(rows[log.items] >= 0)
    theirs = replace(log, items=rows[log.items])
    rival = champion.on(replace(catalog, columns=champion.description.columns), theirs.training())
    return Cases.held_out(log).ranks(model), Cases.held_out(theirs).ranks(rival)


def _against_others(model: Ranker, cases: Cases, title: str, judged: tuple[Array, Array] | None) -> list[Section]:
    rows = [Row.of(title, quality(cases.ranks(model)), True), Row.of("popularity", quality(cases.ranks(Popularity(model.catalog, model.log))))]
    text = f"On {len(cases.targets):,} held-out events, ranking the whole catalog. The model then trained on those too."
    sections = [Section(title="This training", text=text, rows=rows, bars=["Recall@10", "NDCG@10"])] * bool(len(cases.targets))
    if judged and len(judged[0]):
        rows = [Row.of("challenger", quality(judged[0]), True), Row.of("champion", quality(judged[1]))]
        sections.append(Section(title="Against the champion", text=f"On {len(judged[0]):,} events that neither had trained on.", rows=rows))
    return sections


def train_model(run: Run, draft: Release, parent: Release | None, name: str, search: Search | None, inputs: str) -> Challenger:
    """`inputs` is the fingerprint of all that the model depends on, but for the champion and the search."""
    config, data, last = run.config, draft.data, parent.models.get(name) if parent else None
    if last and last.trained_until and data.as_of and data.as_of < last.trained_until:
        last = None  # it has seen the future

    def trained(folder: str, champion: methods.Stored | None) -> Challenger:
        began, rng, features = time.monotonic(), seeded(config.seed), build_features(run, data)
        catalog: Catalog = load_catalog(model_parts(run, draft, name))
        seen = run.workspace.read(Seen, f"{last.folder}/{SEEN}") if last else None
        events, method = read_log(run, data, features, catalog, seen), methods.method_of(name, config.model_settings(name))
        log, fresh = method.usable(events.log), method.usable(events.log_of_fresh)
        if not len(log.training()):
            return Challenger(unable=f"it needs {'events' if name == 'retriever' else 'events with a user_id'}")
        description = methods.Description(name=name, settings=config.model_settings(name), columns=catalog.columns, profile_columns=events.profile_columns)
        same_ids = bool(parent and parent.generation.number == draft.generation.number)
        warm = bool(champion and last and last.search == search and champion.suits(description) and (same_ids or name != "retriever"))
        if warm or fresh.held_out.sum() >= ENOUGH_FRESH:
            log = fresh
        plan = champion.plan if champion and warm else load(store.read_bytes(run.at(search.folder, PLAN)) or b"") if search and search.found else method.default_plan(catalog, log)
        model = (champion.on(catalog, log.training()) if champion and warm else method.build(catalog, log.training(), plan)).to(best_device())
        cases = Cases.held_out(log)
        model.fit(rng, cases.validator(model), min(1, max(LEAST_WARM_EFFORT, 2 * events.fresh_share)) if warm else 1)

        judged = _judge(run, name, model, fresh, champion, draft if same_ids or not parent else parent) if champion else None
        comparison = judged and compare(ndcg(judged[0], 10), ndcg(judged[1], 10), config.gates.tolerance)
        lasting = _sections(run, last.folder) if last and last.folder and warm else method.compare(model, cases, rng)
        for section in () if warm else lasting:
            section.text += f" Compared on {datetime.now(UTC):%Y-%m-%d}."
        saving, own = method.describe(model, cases)
        sections = _against_others(model, cases, method.title, judged)
        figures = sections[0].rows if len(cases.targets) else []
        verdict = " ".join([f"NDCG@10 is {figures[0].values['NDCG@10']:.3f}, where popularity has {figures[1].values['NDCG@10']:.3f}." if figures else "No held-out events could score it.", saving]).strip()
        sections = [*lasting, *(_sections(run, search.folder) if search else ()), *own, *sections]

        with store.staged(run.at(folder, "model")) as target:
            methods.save(target, description, plan, method.brought_up_to_date(model, log, plan, rng))
        store.write_bytes(run.at(folder, SECTIONS), Sections.dump_json(lasting))
        store.write_bytes(run.at(folder, REPORT), comparison_report(f"{method.title} report", verdict, sections).encode())
        run.workspace.write(f"{folder}/{SEEN}", Seen.of(data, features))
        metrics = {"seconds": time.monotonic() - began, "warm_start": warm, "cases": len(cases.targets)}
        metrics |= {key.lower().replace("@", "_"): value or 0 for row in figures[:1] for key, value in row.values.items()}
        record = ModelRecord(folder=folder, inputs=inputs, trained_until=features.newest, search=search, metrics=metrics)
        return Challenger(record=record, report=f"{folder}/{REPORT}", summary=f"{method.title}: {verdict}", comparison=comparison)

    def build(folder: str) -> Challenger:
        if not (last and last.folder):
            return trained(folder, None)
        with store.fetched(run.at(last.folder, "model")) as path:
            return trained(folder, methods.Stored(path))

    return run.workspace.step(name, (inputs, last and last.folder, search, config.gates.tolerance), Challenger, build)
