"""A model's report, made from what its search, training and judging found."""

from typing import NamedTuple

from sidflow.lib.models import title_of
from sidflow.lib.reports.comparison import comparison_report
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import ModelRecord
from sidflow.tasks.models.judge import Judged
from sidflow.tasks.models.search import read_sections


class Report(NamedTuple):
    file: str
    summary: str


def report_model(run: Run, name: str, record: ModelRecord, judged: Judged) -> Report:
    title, file = title_of(name), f"{record.folder}/report.html"
    verdict = f"{judged.scored.sentence} {judged.remark}".strip()
    sections = [
        *judged.scored.sections,
        *read_sections(run, record.folder),
        *read_sections(run, record.search.folder if record.search else None),
        *judged.sections,
    ]
    store.write_bytes(run.at(file), comparison_report(f"{title} report", verdict, sections).encode())
    return Report(file, f"{title}: {verdict}")
