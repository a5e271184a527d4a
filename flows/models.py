"""The second part of a flow: each model is searched, trained, judged and published on its own."""

import logging
import math
from functools import partial

from sidflow.flows.drafts import Proposal
from sidflow.flows.steps import step
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS
from sidflow.lib.ram import release_memory
from sidflow.lib.release.challengers import challenger_findings
from sidflow.lib.release.findings import Code, hold, note
from sidflow.lib.training.turns import in_turns
from sidflow.run import Run
from sidflow.runners import LocalRunner
from sidflow.storage import releases
from sidflow.storage.records import Draft, Memory, ModelRecord, Release, Search
from sidflow.tasks.features.split import split_events
from sidflow.tasks.models.search import model_inputs, reusable, search, search_is_due
from sidflow.tasks.outcome import Outcome
from sidflow.tasks.release.publish import following, publish, until_not_overtaken
from sidflow.tasks.sids.blend import recount
from sidflow.tracking import registry

logger = logging.getLogger(__name__)
LEAST_PATIENCE = 60  # seconds that the next model waits for the one before
BESIDE_TRAINING = 300  # seconds for a search, the blend and judging, on a large log


def _lack(name: str) -> str:
    return "it needs events" if Columns.QUERY in SPECS[name].inputs else "it needs events with a user_id"


def _challenge(
    run: Run, draft: Draft, parent: Release, name: str, found: Search | None, sharing: int = 1
) -> Proposal | None:
    """The draft with a new model of this name, and what its gate found. None if the log cannot train it.

    Where the champion has nothing new to learn, the draft stays as it is.
    """
    from sidflow.tasks.models.judge import judge_model  # these import torch
    from sidflow.tasks.models.report import report_model
    from sidflow.tasks.models.train import train_model

    if not draft.data.events:
        return None
    features = step(split_events)(run, draft.data)
    release_memory()
    start = None if run.config.afresh else draft.models.get(name)
    record = step(train_model, f"train {name}")(run, draft, features, name, found, start, sharing).record
    if record is None:
        return None
    if record.folder in (each.folder for each in parent.models.values()):
        return Proposal(draft, [])
    champion = parent if name in parent.models else None
    draft = draft.but(models=draft.models | {name: record}, retrained=[*draft.retrained, name])
    release_memory()
    judged = step(judge_model, f"judge {name}")(run, draft, features, name, champion)
    findings = challenger_findings(name, judged.judgement, run.config.gates)
    report = step(report_model, f"report {name}")(run, name, record, judged, findings)
    draft = draft.but(
        models=draft.models | {name: judged.completed(record, parent.models.get(name), run.config.gates.tolerance)},
        reports=draft.reports | {name: report.file},
        memory=Memory(settings=draft.memory.settings | run.settings_to_remember([name]), logs=draft.memory.logs),
    )
    return Proposal(draft, [note(report.summary), *findings])


def with_tied_models(run: Run, proposal: Proposal, parent: Release | None) -> Proposal:
    """A new generation stands or falls with the models that read its IDs."""
    draft, findings = proposal
    if parent is None:
        return proposal
    for name in parent.models:
        if name in SPECS and name not in draft.models:
            challenged = _challenge(run, draft, parent, name, reusable(run, name, parent.models[name]))
            if challenged:
                draft = challenged.draft
                findings = findings + challenged.findings
            else:
                findings = [*findings, hold(Code.UNTRAINABLE, f"The {name} model was not trained: {_lack(name)}.")]
    return Proposal(draft, findings)


def _publish_model(run: Run, name: str, proposal: Proposal, judged_on: Release) -> Release:
    """On whatever has been published while it trained, as long as its champion and its IDs are still those."""
    with run.workspace.lock("release"):
        now = releases.published(run.workspace)
        champions = [each.models[name].folder if name in each.models else None for each in (now, judged_on)]
        other_ids = SPECS[name].reads_ids and now.generation.number != judged_on.generation.number
        if champions[0] != champions[1] or other_ids:
            raise releases.OvertakenError
        draft = following(run, now).with_models_of(proposal.draft, [name])
        draft = draft.but(kind="model", retrained=[name], memory=proposal.draft.memory)
        return step(publish, f"publish {name}")(run, draft, proposal.findings)


def _search_if_due(run: Run, name: str) -> Search | None:
    parent = releases.published(run.workspace)
    if not parent.data.events or not search_is_due(
        run, parent.data, name, parent.models.get(name), run.flow == "weekly"
    ):
        return None
    return step(search, f"search {name}")(run, parent.data, step(split_events)(run, parent.data), name)


def retrain(run: Run, name: str, sharing: int = 1) -> Outcome:
    """On the published data. Other runs may publish meanwhile, and wait only to train this same model."""
    searched = _search_if_due(run, name)

    def attempt() -> Outcome:
        parent = releases.published(run.workspace)
        champion = parent.models.get(name)
        found = searched or reusable(run, name, champion)
        is_current = champion and (champion.inputs, champion.search) == (model_inputs(run, parent, name), found)
        if is_current and not run.config.afresh:
            return Outcome()
        if proposal := _challenge(run, following(run, parent), parent, name, found, sharing):
            return Outcome([_publish_model(run, name, proposal, parent)] if proposal.draft.retrained else [])
        if run.flow == name:
            raise InputError(
                f"The {name} model cannot be trained: {_lack(name)}, and the log has none. Is a --column missing?"
            )
        return Outcome(notes=[f"The {name} model was not trained: {_lack(name)}."])

    with run.workspace.lock(f"train-{name}"):
        return until_not_overtaken(attempt)


def recount_searches(run: Run) -> Outcome:
    """The encoder lasts a generation, but the clicks that it searches with would go stale within days."""

    def attempt() -> Outcome:
        parent = releases.published(run.workspace)
        generation = parent.generation
        data = parent.data
        if (
            not generation.blend
            or not data.events
            or data.fingerprint == (generation.counted or generation.fingerprint)
        ):
            return Outcome()
        blend = step(recount)(run, parent, step(split_events)(run, data)).folder
        generation = generation.model_copy(update={"blend": blend, "counted": data.fingerprint})
        models = parent.models | {"encoder": ModelRecord(trained_until=generation.trained_until)}
        draft = following(run, parent).but(kind="counts", generation=generation, models=models)
        with run.workspace.lock("release"):
            return Outcome([step(publish, "publish the counts")(run, draft, [])])

    return until_not_overtaken(attempt)


def register_missing(run: Run) -> Outcome:
    """Where the registry is a new one, or the models' prefix is, and no release of this run has seen to that."""

    def attempt() -> Outcome:
        parent = releases.published(run.workspace)
        if all(registry.holds(run.workspace, name, record) for name, record in parent.models.items()):
            return Outcome()
        memory = Memory(settings=run.settings_to_remember(["storage"]))
        draft = following(run, parent).but(kind="versions", memory=memory)
        return Outcome([step(publish, "register the models")(run, draft, [])])

    with run.workspace.lock("release"):
        return until_not_overtaken(attempt)


def _retrain_or_fail_alone(run: Run, name: str, sharing: int) -> Outcome:
    try:
        return retrain(run, name, sharing)
    except Exception as error:
        logger.error("The %s model failed: %s", name, error, exc_info=not isinstance(error, InputError))
        return Outcome(failures={name: error})


def _patience(run: Run, release: Release, name: str) -> float:
    """Twice the seconds that a model may take. Any day it may start from nothing, so its last time is only a floor."""
    # On two cores, a first training takes about three minutes for 200,000 events. A search may take as long again.
    expected = min(math.sqrt(release.data.events) / 2, BESIDE_TRAINING + 2 * 60 * getattr(run.config, name).minutes)
    if name in release.models:
        expected = max(expected, release.models[name].metrics.get("seconds", 0))
    return LEAST_PATIENCE + 2 * expected


def retrain_each(run: Run, names: list[str]) -> Outcome:
    """Side by side on a cluster. Else one at a time, which takes least memory; but none waits for one that overruns."""
    release = releases.published(run.workspace)
    if names and not isinstance(run.training_runner(release.data.events), LocalRunner):
        jobs = [(partial(_retrain_or_fail_alone, run, name, len(names)), 0.0) for name in names]
    else:
        jobs = [(partial(_retrain_or_fail_alone, run, name, 1), _patience(run, release, name)) for name in names]
    return sum(in_turns(jobs), Outcome())
