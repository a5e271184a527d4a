"""The workspace's one page: its figures over the releases, or over the days."""

from typing import NamedTuple

from sidflow.lib.reports.pages import render

WIDTH = 300
HEIGHT = 110


class Reading(NamedTuple):
    at: str  # a release or a day
    values: dict[str, float]  # by line
    is_held: bool = False


class Chart(NamedTuple):
    title: str
    readings: list[Reading]
    form: str = ".3f"
    least_top: float = 0.001  # of its scale


class Part(NamedTuple):
    title: str
    text: str
    charts: list[Chart]


class _Dot(NamedTuple):
    x: float
    y: float
    label: str
    is_held: bool


def _top(chart: Chart) -> float:
    return max(chart.least_top, *(value for reading in chart.readings for value in reading.values.values()))


def _lines(chart: Chart) -> dict[str, list[_Dot]]:
    """The scale starts at nought, so that noise looks like noise."""
    lines: dict[str, list[_Dot]] = {}
    for place, reading in enumerate(chart.readings):
        x = WIDTH * (place + 0.5) / len(chart.readings)
        for name, value in reading.values.items():
            y = HEIGHT * (1 - max(0, value) / _top(chart))
            label = f"{reading.at}, {name}: {value:{chart.form}}"
            lines.setdefault(name, []).append(_Dot(round(x, 1), round(y, 1), label, reading.is_held))
    return lines


def overview_page(verdicts: list[tuple[str, bool]], parts: list[Part], table: list[dict[str, str]]) -> str:
    """Each verdict says whether it is bad news. A chart with nothing to show is left out."""
    parts = [part._replace(charts=[chart for chart in part.charts if chart.readings]) for part in parts]
    plots = {"lines": _lines, "top": _top, "width": WIDTH, "height": HEIGHT}
    return render("overview.html", title="The workspace", verdicts=verdicts, parts=parts, table=table, **plots)
