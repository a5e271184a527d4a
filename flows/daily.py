"""The flows that publish: the IDs first, then each model, then a new generation if one is due."""

from sidflow.config import GENERATION_SECTIONS
from sidflow.erasure.old_profiles import trim_old_profiles
from sidflow.flows.models import recount_searches, register_missing, retrain, retrain_each
from sidflow.flows.sids import Today, publish_ids, refit_if_due
from sidflow.flows.steps import step
from sidflow.lib.conditions import parse_condition
from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS
from sidflow.lib.sids.scheme import check_remedy
from sidflow.run import Run
from sidflow.storage import releases
from sidflow.storage.memory import INPUT_SECTIONS, SECTIONS
from sidflow.storage.records import Memory
from sidflow.tasks.expectations import read_suite
from sidflow.tasks.exports.rankings import write_daily_exports
from sidflow.tasks.outcome import Outcome
from sidflow.tracking import aliases


def check_settings(run: Run) -> None:
    """Refuse at once what would only fail after the ingest."""
    check_remedy(len(run.config.quantizer.sizes or range(3)), run.config.ids)
    for section in "events", "exports":
        if condition := getattr(run.config, section).where:
            parse_condition(condition, f"{section}.where")
    for location in run.config.validation.suites.values():
        read_suite(location)
    aliases.check_registry(run.workspace)


def _remember(run: Run, today: Today) -> None:
    """The settings that no release has carried, such as those of a model that this flow does not train."""
    with run.workspace.lock("release"):
        release = releases.published(run.workspace)
        sections = set(SECTIONS)
        index = today.logs
        if run.config.refit != "never" and run.config.changes_from(release.generation.recipe):
            sections -= GENERATION_SECTIONS  # they wait with their generation
        if release.data.fingerprint != today.review.data.fingerprint:  # another run has published since
            releases.remember(run.workspace, Memory(settings=run.settings_to_remember(sections - INPUT_SECTIONS)))
        else:
            releases.remember(run.workspace, Memory(settings=run.settings_to_remember(sections), logs=index))


def _export(run: Run) -> Outcome:
    """A failure here must not hide what the run has published or held."""
    try:
        return Outcome(notes=step(write_daily_exports)(run))
    except (InputError, OSError) as error:
        return Outcome(failures={"exports": error})


def run_daily(run: Run) -> Outcome:
    """`sids` retrains no model, `daily` those of `daily.models`, and a model's flow that model.

    `weekly` is `daily` with new searches.
    """
    check_settings(run)
    with run.workspace.lock("release"):
        trim_old_profiles(run.workspace)
    several = list(dict.fromkeys(run.config.daily.models)) if run.flow in ("daily", "weekly") else []
    outcome, today = publish_ids(run)
    if all(release.kind == "day" for release in outcome.held):
        outcome += retrain(run, run.flow) if run.flow in SPECS else retrain_each(run, several)
        if run.flow in ("daily", "weekly"):
            outcome += recount_searches(run)
        outcome += refit_if_due(run, bool(outcome.published))
        outcome += register_missing(run)
        if run.config.exports.folder and run.flow in ("daily", "weekly"):
            outcome += _export(run)
    if not outcome.held and not outcome.failures:
        _remember(run, today)
    return outcome.ending_at(releases.published(run.workspace) if today.parent or outcome.published else None)
