"""The searches of CIESS and AutoMLP, whose results later retrainings reuse."""

import logging
import time
from datetime import UTC, datetime

from safetensors.numpy import load, save

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.models import SPECS, title_of
from sidflow.lib.reports.comparison import Section, Sections
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Draft, ModelRecord, Search, fingerprint
from sidflow.tasks.features.histories import read_histories
from sidflow.tasks.features.seen import record_seen
from sidflow.tasks.features.split import Features
from sidflow.tasks.models.parts import described_catalog, load_catalog

logger = logging.getLogger(__name__)
PLAN = "plan.safetensors"
SECTIONS = "sections.json"


def _purpose(run: Run, model: str) -> str:
    return fingerprint(getattr(run.config, model).model_dump(include=set(SPECS[model].searched_for)))


def _inputs(run: Run, data: Data, model: str) -> str:
    return fingerprint(data.fingerprint, run.config.model_settings(model), run.config.features, run.config.seed)


def model_inputs(run: Run, draft: Draft, model: str) -> str:
    """The fingerprint of all that a model depends on, but for its champion and its search."""
    config = run.config
    generation = draft.generation.number if SPECS[model].reads_ids else None
    return fingerprint(draft.data.fingerprint, config.model_settings(model), config.features, config.seed, generation)


def reusable(run: Run, model: str, champion: ModelRecord | None) -> Search | None:
    return champion.search if champion and champion.search and champion.search.purpose == _purpose(run, model) else None


def search_is_due(run: Run, data: Data, model: str, champion: ModelRecord | None, again: bool) -> bool:
    if not SPECS[model].searched_for or (choice := getattr(run.config, model).search) == "never":
        return False
    last = reusable(run, model, champion)
    return last is None or (
        (again or choice == "always" or not last.found) and last.inputs != _inputs(run, data, model)
    )


def read_plan(run: Run, result: Search | None) -> dict[str, Array]:
    return load(store.read_bytes(run.at(result.folder, PLAN)) or b"") if result else {}


def read_sections(run: Run, folder: str | None) -> list[Section]:
    return Sections.validate_json(store.read_bytes(run.at(folder, SECTIONS)) or b"") if folder else []


def write_sections(run: Run, folder: str, sections: list[Section], dated: bool) -> None:
    """For later reports to repeat."""
    if dated:
        for section in sections:
            section.text += f" Measured on {datetime.now(UTC):%Y-%m-%d}."
    store.write_bytes(run.at(folder, SECTIONS), Sections.dump_json(sections))


def search(run: Run, data: Data, features: Features, model: str) -> Search:
    def build(folder: str) -> Search:
        from sidflow.lib.training.loop import seeded

        catalog = load_catalog({"catalog": described_catalog(run, data.catalog.folder)})
        method = SPECS[model].method(run.config.model_settings(model))
        log = method.usable(read_histories(run, data, features, catalog.table[Columns.ITEM]).log.learnable())
        began = time.monotonic()
        logger.info("%s: searching; later runs reuse the result", title_of(model))
        plan, sections = method.search(catalog, log, seeded(run.config.seed)) if len(log.training()) else ({}, [])
        store.write_bytes(run.at(folder, PLAN), save(plan))
        write_sections(run, folder, sections, dated=True)
        record_seen(run, folder, data, features)
        return Search(
            folder=folder,
            purpose=_purpose(run, model),
            inputs=inputs,
            seconds=time.monotonic() - began,
            found=bool(sections),
        )

    inputs = _inputs(run, data, model)
    return run.workspace.step(f"{model}-search", (inputs, features.folder), Search, build)
