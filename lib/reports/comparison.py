"""Reports that compare models: sections of text, a table, and bars or curves."""

from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, TypeAdapter

from sidflow.lib.evaluation.paired import margin
from sidflow.lib.reports.pages import render

Figures = dict[str, Any]  # numbers, or arrays with one value a case


class Row(BaseModel):
    name: str
    values: dict[str, float | int | None]
    margins: dict[str, float] = {}  # half of each 95% interval
    ours: bool = False

    @classmethod
    def of(cls, name: str, values: Figures, ours: bool = False) -> Row:
        """An array gives its mean, with an interval."""
        cases = {key: value for key, value in values.items() if isinstance(value, np.ndarray)}
        means = {key: float(value.mean()) if len(value) else None for key, value in cases.items()}
        margins = {key: margin(value) for key, value in cases.items() if len(value) > 1}
        return cls.model_validate({"name": name, "values": values | means, "margins": margins, "ours": ours})


class Section(BaseModel):
    title: str
    text: str
    rows: list[Row] = []
    bars: list[str] = []  # the columns to plot
    curves: dict[str, dict[str, list[float]]] = {}  # for each plot, its lines, at even steps
    axis: tuple[str, str] = ("", "")  # what the two ends of those stand for


Sections = TypeAdapter(list[Section])


class _Bar(NamedTuple):
    row: Row
    length: float  # these three as shares of the plot
    low: float
    high: float


def _bars(section: Section, column: str) -> list[_Bar]:
    spans = [(row.values.get(column) or 0, row.margins.get(column, 0)) for row in section.rows]
    top = max(value + spread for value, spread in spans) or 1
    return [
        _Bar(row, max(0, value) / top, max(0, value - spread) / top, (value + spread) / top)
        for row, (value, spread) in zip(section.rows, spans, strict=True)
    ]


def comparison_report(
    title: str, verdict: str, sections: list[Section], is_bad: bool = False, details: str = ""
) -> str:
    values = {"title": title, "verdict": verdict, "is_bad": is_bad, "details": details, "sections": sections}
    return render("comparison.html", bars=_bars, **values)
