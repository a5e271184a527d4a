"""The commands that look at a workspace's releases, or choose among them."""

from argparse import Namespace

from sidflow.config import absolute
from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.options import open_workspace
from sidflow.lib.errors import InputError
from sidflow.storage import releases
from sidflow.storage.records import Manifest, Release
from sidflow.storage.workspace import Workspace
from sidflow.tasks.outcome import describe, describe_outcome, exit_status, outcome_lines, release_lines
from sidflow.tracking import registry


def repaired(options: Namespace) -> Workspace:
    """A run may have died between the manifest and the aliases."""
    workspace = open_workspace(options)
    registry.follow_manifest(workspace)
    return workspace


def status(options: Namespace) -> Answer:
    workspace = repaired(options)
    manifest = releases.read_manifest(workspace)
    if (release := manifest.release) is None:
        return Answer(
            {"release": None, "models": {}}, [f"Nothing is published in {workspace.root}. Try `sidflow demo`."]
        )
    every = releases.held_releases(workspace, manifest)
    waiting = [releases.waiting_generation(every, release), *releases.waiting_days(every, release)]
    recent = [each for each in every if each.number > release.number or each.run == release.run or each in waiting]
    held = {each.number: each.held for each in recent}
    lines = [
        f"Release {release.number} is published, from {release.created:%Y-%m-%d %H:%M} UTC.",
        *release_lines(workspace, release),
    ]
    lines += [f"Release {number} is held. {' '.join(reasons)}" for number, reasons in held.items()]
    if manifest.frozen:
        lines.append("After the rollback, every new release is held until one is promoted.")
    return Answer(
        describe(workspace, release) | {"waiting": held, "frozen": manifest.frozen, "pinned": manifest.pinned}, lines
    )


def list_releases(options: Namespace) -> Answer:
    workspace = repaired(options)
    manifest = releases.read_manifest(workspace)
    rows = []
    lines = ["release  state        generation      items  created           flow"]
    for release in releases.all_releases(workspace):
        state = releases.state(manifest, release)
        rows.append({"state": state, "flow": release.flow} | describe(workspace, release))
        figures = (
            f"{release.generation.number:10} {release.ids.items:10,}  {release.created:%Y-%m-%d %H:%M}  {release.flow}"
        )
        lines.append(f"{release.number:7}  {state:12} {figures}  {' '.join(release.held)}".rstrip())
    return Answer({"releases": rows, "pruned": manifest.pruned, "pinned": manifest.pinned}, lines)


def promote(options: Namespace) -> Answer:
    from sidflow.flows.promotion import promote
    from sidflow.run import Run

    with Run(repaired(options), "promote") as run:
        outcome = promote(run, options.release)
    return Answer(describe_outcome(run.workspace, outcome), outcome_lines(run.workspace, outcome), exit_status(outcome))


def rollback(options: Namespace) -> Answer:
    workspace = open_workspace(options)
    releases.published(workspace)
    release = releases.roll_back(workspace).release
    assert release
    registry.follow_manifest(workspace)
    headline = f"Release {release.number} is published again. New releases are held until you promote one."
    return Answer(describe(workspace, release), [headline, *release_lines(workspace, release)])


def _set_pin(options: Namespace, pinned: bool) -> Answer:
    workspace, generation = open_workspace(options), options.generation
    if generation not in {release.generation.number for release in releases.all_releases(workspace)}:
        raise InputError(f"No release has generation {generation}. See `sidflow releases`.")

    def change(manifest: Manifest) -> None:
        manifest.pinned = sorted(set(manifest.pinned) - {generation} | ({generation} if pinned else set()))

    generations = releases.change_manifest(workspace, change).pinned
    registry.follow_manifest(workspace)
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
        release, out = _chosen(run.workspace, options), absolute(options.out)
        name, rows = export_rankings(run, release, options.kind, out, options.k, options.where, options.model)
    data = {"out": out, "rows": rows, "release": release.number, "model": registry.registered_name(name)}
    return Answer(data, [f"Wrote {rows:,} rows, by {data['model']} of release {release.number}, to {options.out}."])
