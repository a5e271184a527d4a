"""The first part of every flow: check the new days, and publish the IDs."""

from typing import NamedTuple

from sidflow.config import GENERATION_SECTIONS
from sidflow.flows.drafts import Proposal, refit, update
from sidflow.flows.models import with_tied_models
from sidflow.flows.steps import step
from sidflow.lib.errors import InputError
from sidflow.lib.release.findings import Code, Finding, decide, hold, note
from sidflow.readers.files import passed_over
from sidflow.run import Run
from sidflow.storage import releases
from sidflow.storage.memory import INPUT_SECTIONS
from sidflow.storage.records import Data, Draft, LogIndex, Memory, Release
from sidflow.tasks.ingest.checks import validate_input
from sidflow.tasks.ingest.readings import reading_notes
from sidflow.tasks.ingest.suites import check_suites
from sidflow.tasks.ingest.tables import ingest
from sidflow.tasks.outcome import Outcome
from sidflow.tasks.release.feeds import check_feeds, check_search
from sidflow.tasks.release.gates import Review, review_days
from sidflow.tasks.release.publish import following, publish, until_not_overtaken
from sidflow.tasks.sids.drift import misfit, refit_reasons
from sidflow.tracking import aliases


class Today(NamedTuple):
    """What the run's inputs amount to, before anything is published."""

    parent: Release | None
    logs: LogIndex
    review: Review
    proposal: Proposal | None  # None where the published tables are these
    notes: list[str]


def _due(reasons: list[str]) -> str:
    return f"A new generation is due: {'; '.join(reasons)}."


def _why_refit(run: Run, reasons: list[str]) -> Finding:
    why = _due(reasons)
    if run.config.drift.promote:
        return note(why)
    return hold(Code.NEW_GENERATION, f"{why} Its IDs differ, and models of yours may depend on the old ones.")


def _update_or_refit(run: Run, data: Data, parent: Release, is_sound: bool) -> Proposal | None:
    """A feed that is not sound gets no new generation, unless the old one cannot encode it at all."""
    config = run.config
    generation = parent.generation
    is_changed = data.fingerprint != parent.data.fingerprint
    if config.refit == "always" and is_sound:
        just_fitted = generation.fingerprint == data.fingerprint and not config.changes_from(generation.recipe)
        return None if just_fitted and not is_changed and not config.afresh else refit(run, data, parent)
    if reason := misfit(run, data, generation):
        if config.refit == "never":
            raise InputError(f"Generation {generation.number} cannot go on: {reason}. Run with --set refit=always.")
        draft, findings = refit(run, data, parent)
        return Proposal(draft, [_why_refit(run, [reason]), *findings])
    return update(run, data, parent, parent) if is_changed else None


def _propose_tables(run: Run, data: Data, parent: Release | None) -> Proposal | None:
    if parent is None:
        return refit(run, data, None)
    if data.snapshots == parent.data.snapshots:
        return _update_or_refit(run, data, parent, is_sound=True)
    faults = step(check_feeds)(run, data, parent)
    proposal = _update_or_refit(run, data, parent, is_sound=not faults)
    assert proposal  # the data have changed
    return Proposal(proposal.draft, proposal.findings + faults + step(check_search)(run, proposal.draft, parent))


def _stop_a_first_run(parent: Release | None, findings: list[Finding]) -> None:
    """With nothing published, a fault of the input stops the run, where it would otherwise hold the release."""
    if parent is None and (reasons := [finding.text for finding in findings if finding.holds]):
        raise InputError(" ".join(reasons))


def propose_ids(run: Run) -> Today:
    """It changes nothing that another run reads."""
    run.workspace.reload()
    manifest = releases.read_manifest(run.workspace)
    parent = manifest.release
    run.workspace.use(parent, manifest.logs)
    data, index, notes = step(ingest)(run, manifest.logs)
    review = Review.of_nothing(data, [])
    findings = []
    reports = {}
    if parent:
        review = Review.of_nothing(data.suspecting(parent.data.suspect), parent.days)
    if parent is None or review.data.fingerprint != parent.data.fingerprint:
        findings = [*map(note, reading_notes(run.workspace, data, parent)), *step(validate_input)(run, data, parent)]
        if checked := step(check_suites)(run, data, parent):
            findings = findings + checked.findings
            reports = {"input": checked.report}
        _stop_a_first_run(parent, findings)
        if parent:
            review = step(review_days)(run, data, parent)
            findings += review.notes
    proposal = _propose_tables(run, review.data, parent)
    if proposal:
        _stop_a_first_run(parent, [each for each in proposal.findings if each.code == Code.OWN_SUITE])
        draft = proposal.draft.but(days=review.days, reports=proposal.draft.reports | reports)
        proposal = Proposal(draft, findings + proposal.findings)
    return Today(parent, index, review, proposal, notes)


def _publish_tables(run: Run, proposal: Proposal, parent: Release | None, memory: Memory) -> Release:
    if proposal.draft.kind == "generation":
        memory = Memory(settings=memory.settings | run.settings_to_remember(GENERATION_SECTIONS), logs=memory.logs)
    draft, findings = with_tied_models(run, Proposal(proposal.draft.but(memory=memory), proposal.findings), parent)
    return step(publish)(run, draft, findings)


def _brings_only_suspect_days(today: Today, draft: Draft) -> bool:
    assert today.parent
    if draft.kind != "ids" or any(day.events for day in today.review.sound):
        return False
    return draft.data.snapshots == today.parent.data.snapshots


def _publish_around_suspect_days(run: Run, today: Today, proposal: Proposal, memory: Memory) -> Outcome:
    """Publish all else, and hold a release that would admit those days. Only a held one has the run's inputs."""
    spans = list(today.review.findings)
    reasons = [finding for findings in today.review.findings.values() for finding in findings]
    tables_pass = decide(proposal.findings).publish
    if tables_pass and _brings_only_suspect_days(today, proposal.draft):
        draft = proposal.draft.admitting(spans).but(memory=memory)
        return Outcome([step(publish)(run, draft, proposal.findings + reasons)])
    notes = [note(f"{finding.text} Nothing learns from those events.") for finding in reasons]
    around = Proposal(proposal.draft, proposal.findings + notes)
    release = _publish_tables(run, around, today.parent, Memory(logs=memory.logs) if tables_pass else memory)
    if release.held:
        return Outcome([release])
    held = releases.held_releases(run.workspace, releases.read_manifest(run.workspace))
    for waiting in releases.waiting_days(held, release):
        if set(spans) <= set(waiting.admitted_days()):  # it has been reported, and need not fail another run
            return Outcome([release], [f"If those events are real, run `sidflow promote {waiting.number}`."])
    draft = following(run, release).admitting(spans).but(memory=Memory(settings=memory.settings))
    return Outcome([release, step(publish)(run, draft, reasons)])


def publish_ids(run: Run) -> tuple[Outcome, Today]:
    def attempt() -> tuple[Outcome, Today]:
        today = propose_ids(run)
        memory = Memory(settings=run.settings_to_remember({*INPUT_SECTIONS, "storage", "index"}), logs=today.logs)
        if today.proposal and today.review.findings:
            return _publish_around_suspect_days(run, today, today.proposal, memory), today
        if today.proposal:
            return Outcome([_publish_tables(run, today.proposal, today.parent, memory)]), today
        if today.parent and run.config.refit == "always":
            why = f"generation {today.parent.generation.number} was fitted on this very data with these settings"
            return Outcome(notes=[f"`refit=always` did nothing: {why}. Another `seed` gives other IDs."]), today
        return Outcome(), today

    with run.workspace.lock("release"):
        aliases.follow_manifest(run.workspace)
        outcome, today = until_not_overtaken(attempt)
    inputs = run.config.inputs
    return outcome + Outcome(notes=today.notes + passed_over([*inputs.events, *inputs.items, *inputs.users])), today


def refit_if_due(run: Run, has_published: bool) -> Outcome:
    """After drift or a change of settings. It comes last, so that today's items and models do not wait for it."""
    config = run.config

    def attempt() -> Outcome:
        parent = releases.published(run.workspace)
        reasons = refit_reasons(parent, config)
        if not reasons or config.refit == "always":
            return Outcome()
        why = _due(reasons)
        if config.refit == "never":
            return Outcome(notes=[f"{why} `refit=never` keeps the old one."])
        held = releases.held_releases(run.workspace, releases.read_manifest(run.workspace))
        waiting = releases.waiting_generation(held, parent)
        if waiting and not config.changes_from(waiting.generation.recipe) and not config.drift.promote:
            if waiting.data.fingerprint == parent.data.fingerprint and not has_published:
                return Outcome([waiting])
            if waiting.decision.advise_promotion:
                return Outcome(notes=[f"{why} Release {waiting.number} has one, and waits for `sidflow promote`."])
        draft, findings = refit(run, parent.data, parent)
        proposal = Proposal(draft, [_why_refit(run, reasons), *findings])
        return Outcome([_publish_tables(run, proposal, parent, Memory())])

    with run.workspace.lock("release"):
        return until_not_overtaken(attempt)
