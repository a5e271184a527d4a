"""The flows that publish: IDs first, then models, in one release."""

from typing import NamedTuple

from sidflow.flows.models import Wanted, release_with_models
from sidflow.flows.sids import refit, update
from sidflow.flows.steps import step
from sidflow.lib.errors import InputError
from sidflow.lib.sids.scheme import check_remedy
from sidflow.readers.where import parse_condition
from sidflow.run import Run
from sidflow.storage import releases
from sidflow.storage.records import Data, Release
from sidflow.tasks.ingest.readings import reading_notes
from sidflow.tasks.ingest.tables import ingest
from sidflow.tasks.models.search import search, search_is_due
from sidflow.tasks.outcome import Outcome
from sidflow.tasks.release.publish import until_not_overtaken
from sidflow.tasks.sids.drift import misfit, refit_reasons
from sidflow.tasks.validate import validate_input
from sidflow.tracking import registry


class Findings(NamedTuple):
    notes: list[str]
    held: list[str]


def _new_generation_if_due(
    run: Run, data: Data, parent: Release, today: Outcome, reasons: list[str], wanted: Wanted, findings: Findings
) -> Outcome:
    config, why = run.config, f"A new generation is due: {'; '.join(reasons)}."
    if not reasons:
        return today
    if config.refit == "never":
        return today.noting(f"{why} `refit=never` keeps the old one.")
    waiting = releases.waiting_generation(run.workspace, releases.read_manifest(run.workspace))
    if waiting and not config.changes_from(waiting.generation.recipe) and not config.drift.promote:
        if waiting.data.fingerprint == data.fingerprint and today.status == "unchanged":
            return Outcome(status="held", release=waiting)
        if parent.data.fingerprint == data.fingerprint:  # so today's items are served in the meantime
            return today.noting(f"{why} Release {waiting.number} has one, and waits for `sidflow promote`.")
    if config.drift.promote:
        findings.notes.append(why)
    else:
        findings.held.append(f"{why} Its IDs differ, and models of yours may depend on the old ones.")
    return release_with_models(run, refit(run, data, parent), parent, wanted, *findings)


def _next_release(run: Run, data: Data, wanted: Wanted) -> Outcome:
    config, parent = run.config, releases.read_manifest(run.workspace).release
    changed, findings = parent is None or parent.data.fingerprint != data.fingerprint, Findings([], [])
    if changed:
        notes, held = step(validate_input)(run, data, parent)
        findings = Findings(reading_notes(run.workspace, data, parent) + notes, held)
    if parent is None:
        return release_with_models(run, refit(run, data, None), None, wanted, *findings)

    generation = parent.generation
    if config.refit == "always":
        just_fitted = (
            not changed and generation.fingerprint == data.fingerprint and not config.changes_from(generation.recipe)
        )
        return release_with_models(run, None if just_fitted else refit(run, data, parent), parent, wanted, *findings)
    if reason := misfit(run, data, generation):
        if config.refit == "never":
            raise InputError(f"Generation {generation.number} cannot go on: {reason}. Run with --set refit=always.")
        return _new_generation_if_due(
            run, data, parent, Outcome(status="unchanged", release=parent), [reason], wanted, findings
        )
    today = release_with_models(run, update(run, data, parent, parent) if changed else None, parent, wanted, *findings)
    parent = releases.published(run.workspace)
    if parent.data.fingerprint != data.fingerprint:  # the tables are held
        return today
    first = [f"Release {parent.number} was published first, with today's items."] * (today.status == "published")
    return _new_generation_if_due(
        run, data, parent, today, refit_reasons(parent, config), Wanted(wanted.flow, []), Findings(first, [])
    )


def _ingest(run: Run, wanted: Wanted) -> tuple[Data, Release | None]:
    registry.follow_manifest(run.workspace)
    parent = releases.read_manifest(run.workspace).release
    if not run.config.inputs.vectors and (parent is None or run.config.refit == "always"):
        run.cluster.warm_up()
    data = step(ingest)(run, parent is None)
    if wanted.models and data.events and (parent is None or parent.data.fingerprint != data.fingerprint):
        run.cluster.warm_up()
    return data, parent


def publish(run: Run, flow: str = "sids") -> Outcome:
    """`sids` retrains no model, `daily` those of `daily.models`, and a model's flow that model.

    `weekly` is `daily` with new searches.
    """
    config = run.config
    wanted = Wanted(flow, [*config.daily.models] if flow in ("daily", "weekly") else [] if flow == "sids" else [flow])
    check_remedy(len(config.quantizer.sizes or range(3)), config.ids)
    if config.events.where:
        parse_condition(config.events.where)

    def release(data: Data) -> Outcome:
        outcome = until_not_overtaken(lambda: _next_release(run, data, wanted))
        run.workspace.remember()
        return outcome

    with run.workspace.lock("release"):
        data, before = _ingest(run, wanted)
        champions = before.models if before else {}
        due = [
            name
            for name in wanted.models
            if data.events and search_is_due(run, data, name, champions.get(name), flow == "weekly")
        ]
        if not due:
            return release(data)
        if before is None:
            step(validate_input)(run, data, None)  # bad input should stop the run before the search, not after
    # Searches are long, so other runs may publish meanwhile.
    wanted.searches = {name: step(search, f"search {name}")(run, data, name) for name in due}
    with run.workspace.lock("release"):
        now = releases.read_manifest(run.workspace).release
        if now and now.data.fingerprint != (before and before.data.fingerprint):
            run.leave_inputs_to_others()
            data = now.data
        return release(data)
