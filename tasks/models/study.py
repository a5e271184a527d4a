"""The study, on a release's vectors and log."""

import time
from typing import Any

from pydantic import BaseModel

from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.features.roles import Role
from sidflow.lib.models.retriever.config import RetrieverConfig
from sidflow.lib.quantize.config import default_sizes
from sidflow.lib.reports.comparison import Section, comparison_report
from sidflow.lib.reports.pages import with_release
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Draft, Release, fingerprint
from sidflow.tasks.features.histories import latest_events, read_histories
from sidflow.tasks.features.split import Features
from sidflow.tasks.models.parts import load_catalog, model_parts
from sidflow.tracking import registry

FEWEST_CASES = 20


class Study(BaseModel):
    verdict: str
    settings: dict[str, Any]
    sections: list[Section]
    seconds: float


def study(run: Run, release: Draft, features: Features) -> Study:
    config = run.config
    data = release.data
    retriever = RetrieverConfig.model_validate(config.model_settings("retriever"))

    def build(_: str) -> Study:
        from sidflow.lib.study.crowding import crowding_sections
        from sidflow.lib.study.retrieval import Experiment
        from sidflow.lib.study.variants import variants

        began = time.monotonic()
        catalog = load_catalog(model_parts(run, release.but(index=None), "retriever"))
        assert catalog.vectors is not None
        log = read_histories(run, data, features, catalog.table[Columns.ITEM]).log.learnable()
        experiment = Experiment(catalog, log, retriever, config.study, config.seed)
        if (cases := len(experiment.test.targets)) < FEWEST_CASES:
            raise InputError(
                f"The study needs {FEWEST_CASES} held-out events to test on, and has {cases}. "
                "Raise `features.validation_share`."
            )
        sizes = release.ids.scheme.sizes if len(release.ids.scheme.sizes) >= 3 else list(default_sizes(len(catalog)))
        choice, sections = experiment.run(
            variants(catalog, latest_events(run, features, Role.TRAIN), sizes, config.study.top_shares, config.seed)
        )
        sections += crowding_sections(catalog.vectors, sizes, config.seed)
        return Study(
            verdict=choice.verdict, settings=choice.settings, sections=sections, seconds=time.monotonic() - began
        )

    inputs = (
        features.folder,
        release.vectors,
        release.ids.scheme.sizes,
        retriever,
        config.study,
        config.seed,
    )
    return run.workspace.step("study", inputs, Study, build)


def record_study(run: Run, release: Release, result: Study) -> str:
    """Write the report where pruning leaves it, and log it. Returns its location."""
    report = run.at("studies", f"release-{release.number}-{fingerprint(result)[:8]}.html")
    page = comparison_report("Which IDs to publish", result.verdict, result.sections)
    store.write_bytes(report, with_release(page, release.number).encode())
    tags = {"kind": "study", "release": str(release.number), "verdict": result.verdict}
    with registry.tracked_run(run.workspace, "study", f"release {release.number}: study", tags):
        figures = {
            f"ndcg_10 {row.name.replace(',', '')}": row.values["NDCG@10"] or 0 for row in result.sections[0].rows
        }
        registry.log_results(figures, {"study.html": report})
    return report
