"""The commands that look at a workspace's releases, or choose among them."""

import logging
from argparse import Namespace

from sidflow.config import absolute
from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.options import open_workspace
from sidflow.lib.errors import InputError
from sidflow.storage import journal, releases
from sidflow.storage.records import Manifest, Release
from sidflow.storage.workspace import Workspace
from sidflow.tasks.outcome import describe, describe_outcome, exit_status, outcome_lines, published_line, release_lines
from sidflow.tasks.release.overview import release_row, write_overview
from sidflow.tracking import aliases

logger = logging.getLogger(__name__)
_ENDINGS = {
    "running": "has not ended",
    "published": "published",
    "unchanged": "found nothing new",
    "held": "was held",
    "stale": "found the logs stale",
    "failed": "failed",
    "stopped": "was stopped before its end",
}


def repaired(options: Namespace) -> Workspace:
    """A run may have died between the manifest and the aliases."""
    workspace = open_workspace(options)
    try:
        aliases.follow_manifest(workspace)
    except InputError as error:  # these commands read the tables, and can do without the registry
        logger.warning("%s", error)
    return workspace


def _last_run_line(entry: journal.Entry) -> str:
    began = f"The last run, `{entry.flow}` from {entry.started:%Y-%m-%d %H:%M} UTC,"
    return f"{began} {_ENDINGS[entry.outcome]}. {entry.message}".strip()


def status(options: Namespace) -> Answer:
    workspace = repaired(options)
    manifest = releases.read_manifest(workspace)
    entry = journal.latest_run(workspace)
    last_run = {"last_run": entry and entry.model_dump(mode="json")}
    lines = [_last_run_line(entry)] if entry else []
    if (release := manifest.release) is None:
        lines.append(f"Nothing is published in {workspace.root}. Try `sidflow demo`.")
        return Answer({"release": None, "models": {}} | last_run, lines)
    every = releases.held_releases(workspace, manifest)
    waiting = [releases.waiting_generation(every, release), *releases.waiting_days(every, release)]
    recent = [each for each in every if each.number > release.number or each.run == release.run or each in waiting]
    held = {each.number: each.held for each in recent}
    lines += [
        published_line(workspace),
        *release_lines(workspace, release),
    ]
    lines += [f"Release {number} is held. {' '.join(reasons)}" for number, reasons in held.items()]
    if manifest.frozen:
        lines.append("After the rollback, every new release is held until one is promoted.")
    state = {"waiting": held, "frozen": manifest.frozen, "pinned": manifest.pinned}
    return Answer(describe(workspace, release) | state | last_run, lines)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def list_releases(options: Namespace) -> Answer:
    workspace = repaired(options)
    manifest = releases.read_manifest(workspace)
    every = releases.all_releases(workspace)
    table = [release_row(manifest, release) for release in every]
    rows = [
        {"state": row["state"], "flow": release.flow, "figures": row["figures"]} | describe(workspace, release)
        for row, release in zip(table, every, strict=True)
    ]
    lines = _aligned([list(table[0]), *(list(row.values()) for row in table)]) if table else ["There is no release."]
    if any(release.retrained for release in every):
        lines.append("A model's figures are its NDCG@10 against the best plain baseline's, on the same events.")
    lines += [f"Release {each.number} is held. {' '.join(each.held)}" for each in every if each.held]
    return Answer({"releases": rows, "pruned": manifest.pruned, "pinned": manifest.pinned}, lines)


def promote(options: Namespace) -> Answer:
    from sidflow.flows.promotion import promote
    from sidflow.run import Run

    with Run(repaired(options), "promote") as run:
        outcome = promote(run, options.release)
    write_overview(run.workspace)
    return Answer(describe_outcome(run.workspace, outcome), outcome_lines(run.workspace, outcome), exit_status(outcome))


def rollback(options: Namespace) -> Answer:
    workspace = open_workspace(options)
    releases.published(workspace)
    aliases.check_registry(workspace)
    release = releases.roll_back(workspace).release
    assert release
    aliases.follow_manifest(workspace)
    write_overview(workspace)
    headline = f"Release {release.number} is published again. New releases are held until you promote one."
    return Answer(describe(workspace, release), [headline, *release_lines(workspace, release)])


def _set_pin(options: Namespace, pinned: bool) -> Answer:
    workspace = open_workspace(options)
    generation = options.generation
    if generation not in {release.generation.number for release in releases.all_releases(workspace)}:
        raise InputError(f"No release has generation {generation}. See `sidflow releases`.")

    def change(manifest: Manifest) -> None:
        manifest.pinned = sorted(set(manifest.pinned) - {generation} | ({generation} if pinned else set()))

    generations = releases.change_manifest(workspace, change).pinned
    aliases.follow_manifest(workspace)
    return Answer({"pinned": generations}, [f"Pinned generations: {', '.join(map(str, generations)) or 'none'}."])


def pin(options: Namespace) -> Answer:
    return _set_pin(options, True)


def unpin(options: Namespace) -> Answer:
    return _set_pin(options, False)


def _chosen(workspace: Workspace, options: Namespace) -> Release:
    return (
        releases.published(workspace) if options.release is None else releases.read_release(workspace, options.release)
    )


def export_sft(options: Namespace) -> Answer:
    from sidflow.run import Run
    from sidflow.tasks.exports.sft import export_sft

    with Run(repaired(options)) as run:
        release = _chosen(run.workspace, options)
        counts = export_sft(run, release, absolute(options.out))
    line = "Wrote {train:,} training and {validation:,} validation conversations, and {tokens:,} tokens, to {}."
    return Answer(
        {"out": absolute(options.out), "release": release.number, "generation": release.generation.number} | counts,
        [line.format(options.out, **counts)],
    )


def export_sids(options: Namespace) -> Answer:
    from sidflow.tasks.exports.sids import export_sids

    workspace = repaired(options)
    release = _chosen(workspace, options)
    since = None if options.since is None else releases.read_release(workspace, options.since)
    rows = export_sids(workspace, release, absolute(options.out), since, options.titles)
    what = f"changes from release {since.number} to" if since else "IDs of release"
    data = {
        "out": absolute(options.out),
        "rows": rows,
        "release": release.number,
        "generation": release.generation.number,
    }
    return Answer(data, [f"Wrote {rows:,} {what} {release.number} to {options.out}."])


def export_rankings(options: Namespace) -> Answer:
    from sidflow.run import Run
    from sidflow.tasks.exports.rankings import export_rankings

    with Run(repaired(options)) as run:
        release = _chosen(run.workspace, options)
        out = absolute(options.out)
        name, rows = export_rankings(run, release, options.kind, out, options.k, options.where, options.model)
    data = {"out": out, "rows": rows, "release": release.number, "model": release.models[name].registered_name(name)}
    return Answer(data, [f"Wrote {rows:,} rows, by {data['model']} of release {release.number}, to {options.out}."])
