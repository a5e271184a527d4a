"""The figures of all the releases: for the workspace's page, `sidflow releases` and MLflow."""

from collections.abc import Callable

from sidflow.lib.models import SPECS, title_of
from sidflow.lib.question import Question
from sidflow.lib.release.days import Day
from sidflow.lib.reports.overview import Chart, Part, Reading, overview_page
from sidflow.storage import releases, store
from sidflow.storage.records import Draft, Manifest, Release
from sidflow.storage.workspace import OVERVIEW, Workspace
from sidflow.tracking.releases import log_overview

BASELINE = "best plain baseline"
CHAMPIONS = "encoder", *SPECS  # those that are scored on each new day


def _judged(draft: Draft, model: str, question: Question) -> dict[str, float]:
    """Its NDCG@10 and the baseline's, on the same events, if it is new in this release."""
    metrics = draft.models[model].metrics if model in draft.retrained else {}
    key = question.replace(" ", "_")
    if f"{key}_ndcg_10" not in metrics:
        return {}
    return {title_of(model): metrics[f"{key}_ndcg_10"], BASELINE: metrics[f"{key}_baseline_ndcg_10"]}


def _day_scores(day: Day, model: str) -> dict[str, float]:
    if not (score := day.scores.get(model)):
        return {}
    return {title_of(model): score.value} | ({} if score.baseline is None else {BASELINE: score.baseline})


def figures_over_time(draft: Draft) -> dict[str, float]:
    """Only those that can be followed from release to release: paired ones, and scores on events that were new."""
    figures: dict[str, float] = {"items": draft.ids.items, "events": draft.data.events}
    for model in (*draft.retrained, "encoder") if draft.kind == "generation" else draft.retrained:
        metrics = draft.models[model].metrics if model in draft.models else {}
        figures |= {f"{model}_{name}": value for name, value in metrics.items() if name.startswith("gain")}
    scored = [day for day in draft.days if day.scores]
    if scored and draft.kind in ("ids", "generation", "day"):
        for model, score in scored[-1].scores.items():
            figures[f"day_{model}_ndcg_10"] = score.value
            if score.baseline is not None:
                figures[f"day_{model}_baseline_ndcg_10"] = score.baseline
    return figures


def main_figures(release: Release) -> str:
    """Of what is new in it."""
    parts = []
    if release.kind in ("ids", "generation"):
        parts.append(f"worst Gini {max(level.gini for level in release.diagnosis.levels):.2f}")
        parts += [f"{count:,} IDs {kind}" for kind, count in release.changes.items() if count]
    for model in release.retrained:
        for question in Question:
            if scores := _judged(release, model, question):
                parts.append("{} {:.3f} against {:.3f}".format(question, *scores.values()))
        if "gain" in (metrics := release.models[model].metrics):
            parts.append(f"{metrics['gain']:+.3f} ±{metrics['gain_high'] - metrics['gain']:.3f} on the champion")
    return ", ".join(parts)


def _verdicts(manifest: Manifest, every: list[Release]) -> list[tuple[str, bool]]:
    current = manifest.release
    assert current
    held = [each for each in every if releases.state(manifest, each) == "held"]
    verdicts = [
        (f"Release {each.number} is held. {' '.join(each.held)} See `sidflow status` for what to do.", True)
        for each in held
        if each.number > current.number or each.run == current.run
    ]
    if manifest.frozen:
        verdicts.append(("After the rollback, every new release is held until you promote one.", True))
    scores = {model: _day_scores(current.days[-1], model) for model in CHAMPIONS} if current.days else {}
    if behind := [
        title_of(model) for model, own in scores.items() if own.get(BASELINE, 0) > own.get(title_of(model), 0)
    ]:
        text = f"On {current.days[-1].span}, counting scored higher than {', '.join(behind)}."
        verdicts.append((f"{text} One day may be chance; `sidflow evaluate` gives intervals.", True))
    published = f"Release {current.number} is published, with {current.ids.items:,} items."
    return [*verdicts, (published if verdicts else f"{published} No release waits for you.", False)]


def _parts(manifest: Manifest, every: list[Release]) -> list[Part]:
    assert manifest.release
    days = manifest.release.days
    suspect = manifest.release.data.suspect

    def by_day(title: str, values: Callable[[Day], dict[str, float]], form: str = ".3f") -> Chart:
        readings = (Reading(str(day.span.day or "new rows"), values(day), day.span in suspect) for day in days)
        return Chart(title, [each for each in readings if each.values], form)

    def by_release(title: str, values: Callable[[Release], dict[str, float]], form: str = ".3f") -> Chart:
        readings = (Reading(f"release {each.number}", values(each), bool(each.held)) for each in every)
        return Chart(title, [each for each in readings if each.values], form)

    def judged(model: str, question: Question) -> Chart:
        return by_release(f"{title_of(model)}: {question}", lambda each: _judged(each, model, question))

    def on_new_days(model: str) -> Chart:
        return by_day(title_of(model), lambda day: _day_scores(day, model))

    def of_tables(title: str, value: Callable[[Release], float], form: str) -> Chart:
        chart = by_release(title, lambda each: {title: value(each)} if each.kind in ("ids", "generation") else {}, form)
        return chart._replace(least_top=0.1)

    return [
        Part(
            "The champions on each new day",
            "NDCG@10 on that day's events, before anything had learned from them.",
            [on_new_days(model) for model in CHAMPIONS],
        ),
        Part(
            "Each new model against counting",
            "NDCG@10 on the events that judged it. Those change between releases, so read the gap between the lines.",
            [judged(model, question) for model in SPECS for question in Question],
        ),
        Part(
            "The shop and its IDs",
            "Drift is measured from the fit of the generation.",
            [
                by_day("Events a day", lambda day: {"events": day.events}, ",.0f"),
                of_tables("Items", lambda each: each.ids.items, ",.0f"),
                of_tables("Share of items new or changed", lambda each: each.drift.get("changed_share", 0), ".1%"),
                of_tables("Share lost of the codes' fit", lambda each: each.drift.get("fit_loss", 0), ".1%"),
                of_tables("Worst level's Gini", lambda each: max(one.gini for one in each.diagnosis.levels), ".2f"),
            ],
        ),
    ]


def release_row(manifest: Manifest, release: Release) -> dict[str, str]:
    return {
        "release": str(release.number),
        "state": releases.state(manifest, release),
        "created": f"{release.created:%Y-%m-%d %H:%M}",
        "items": f"{release.ids.items:,}",
        "what is new": release.contents,
        "figures": main_figures(release),
    }


def write_overview(workspace: Workspace) -> None:
    manifest = releases.read_manifest(workspace)
    every = releases.all_releases(workspace)
    if manifest.release:
        page = overview_page(
            _verdicts(manifest, every), _parts(manifest, every), [release_row(manifest, each) for each in every]
        )
        store.write_bytes(workspace.at(OVERVIEW), page.encode())
        log_overview(workspace, workspace.at(OVERVIEW))
