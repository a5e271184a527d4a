"""The `study` flow."""

from sidflow.flows.publishing import publish
from sidflow.flows.steps import step
from sidflow.lib.errors import InputError
from sidflow.run import Run
from sidflow.tasks.models.study import record_study, study
from sidflow.tasks.outcome import Outcome


def run_study(run: Run) -> Outcome:
    """The study needs the items' vectors, so the IDs are brought up to date first. It changes no setting."""
    if not run.config.inputs.events:
        raise InputError("The study needs a log. Name one with --events.")
    outcome = publish(run)
    result = step(study)(run, outcome.release)
    report = step(record_study)(run, outcome.release, result)
    outcome.details["study"] = result.model_dump() | {"report": report}
    return outcome.noting(result.verdict).noting(f"Study report: {report}")
