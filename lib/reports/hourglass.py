"""The hourglass report."""

from sidflow.lib.reports import hourglass_plots as plots
from sidflow.lib.reports.pages import render
from sidflow.lib.sids.advice import Advice
from sidflow.lib.sids.counts import Counts
from sidflow.lib.sids.diagnosis import CROWDED, Diagnosis


def hourglass_report(counts: Counts, diagnosis: Diagnosis, subject: str, advice: list[Advice]) -> str:
    nodes, ribbons = plots.flow_plot(counts)
    return render(
        "hourglass.html",
        title=f"Hourglass report: {subject}",
        d=diagnosis,
        advice=advice,
        margin=CROWDED,
        plots=plots,
        nodes=nodes,
        ribbons=ribbons,
        ranks=plots.rank_plots(counts),
        prefixes=[prefix for depth in counts.prefixes for prefix in depth],
    )
