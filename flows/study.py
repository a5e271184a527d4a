"""The `study` flow."""

from dataclasses import replace

from sidflow.flows.daily import check_settings
from sidflow.flows.sids import propose_ids, publish_ids
from sidflow.flows.steps import step
from sidflow.lib.errors import InputError
from sidflow.run import Run
from sidflow.storage import releases
from sidflow.tasks.features.split import split_events
from sidflow.tasks.models.study import record_study, study
from sidflow.tasks.outcome import Outcome


def run_study(run: Run) -> Outcome:
    """The study drafts IDs for its inputs, and publishes them only in a workspace that has none yet."""
    if not run.config.inputs.events:
        raise InputError("The study needs a log. Name one with --events.")
    check_settings(run)
    if releases.read_manifest(run.workspace).release:
        outcome = Outcome()
        today = propose_ids(run)
    else:
        outcome, today = publish_ids(run)
    release = releases.published(run.workspace)
    draft = today.proposal.draft if today.proposal else release
    result = step(study)(run, draft, step(split_events)(run, draft.data))
    report = step(record_study)(run, release, result)
    outcome += Outcome(notes=[result.verdict, f"Study report: {report}"])
    return replace(outcome.ending_at(release), details={"study": result.model_dump() | {"report": report}})
