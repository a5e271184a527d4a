"""A model's report, made from what its search, training and judging found."""

from typing import NamedTuple

from sidflow.lib.models import title_of
from sidflow.lib.release.findings import Finding
from sidflow.lib.reports.comparison import comparison_report
from sidflow.lib.reports.scoring import verdict_of
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import ModelRecord
from sidflow.tasks.models.judge import Judged
from sidflow.tasks.models.search import read_sections

MOST_OF_THE_PLAN = 0.9


class Report(NamedTuple):
    file: str
    summary: str


def report_model(run: Run, name: str, record: ModelRecord, judged: Judged, findings: list[Finding]) -> Report:
    title = title_of(name)
    file = f"{record.folder}/report.html"
    verdict = f"{judged.scored.sentence} {judged.remark}".strip()
    if (share := record.metrics.get("share_of_plan", 1)) < MOST_OF_THE_PLAN:
        verdict += f" Its time allowed {share:.1%} of the planned steps; `{name}.minutes` sets that time."
    sections = [
        *judged.scored.sections,
        *read_sections(run, record.folder),
        *read_sections(run, record.search.folder if record.search else None),
        *judged.sections,
    ]
    opening, is_bad = verdict_of(name, judged.judgement, findings)
    store.write_bytes(run.at(file), comparison_report(f"{title} report", opening, sections, is_bad, verdict).encode())
    return Report(file, f"{title}: {verdict}")
