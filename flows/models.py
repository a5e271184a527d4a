"""Training models for a release."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from sidflow.flows.steps import step
from sidflow.lib.errors import InputError
from sidflow.run import Run
from sidflow.storage.records import Challenger, Release, Search
from sidflow.storage.workspace import fingerprint
from sidflow.tasks.models.search import reusable
from sidflow.tasks.outcome import Outcome
from sidflow.tasks.release.gates import gate_challenger
from sidflow.tasks.release.publish import decide


@dataclass
class Wanted:
    """What a run is to retrain. `daily` passes over a model that the log cannot train; the model's own flow stops."""

    flow: str
    models: list[str]
    searches: dict[str, Search] = field(default_factory=dict)  # made by this run


def restated(parent: Release) -> Release:
    """A draft with the parent's tables and model versions."""
    ids = parent.ids.model_copy(
        update={"issued": None, "ledger_length": parent.ids.ledger_length + bool(parent.ids.issued)}
    )
    fresh = {"parent": parent.number, "created": datetime.now(UTC), "ids": ids, "changes": {}, "mapping": None}
    return parent.model_copy(update=fresh | {"notes": [], "held": [], "retrained": []}, deep=True)


def carry_models(draft: Release, source: Release, names: list[str]) -> None:
    """Register these trained models of `source` again, on the draft's catalog."""
    for name in names:
        draft.models[name] = source.models[name].model_copy(update={"version": None, "run": None})
        draft.reports[name] = source.reports[name]


def _challenger(run: Run, draft: Release, parent: Release | None, name: str, wanted: Wanted) -> Challenger | None:
    """None if the champion has been trained on just this."""
    config, champion = run.config, parent.models.get(name) if parent else None
    generation = draft.generation.number if name == "retriever" else None
    inputs = fingerprint(draft.data.fingerprint, config.model_settings(name), config.features, config.seed, generation)
    search = wanted.searches.get(name) or reusable(run, name, champion)
    if champion and (champion.inputs, champion.search) == (inputs, search):
        return None
    if draft.data.events:
        from sidflow.tasks.models.train import train_model

        challenger = step(train_model, f"train {name}")(run, draft, parent, name, search, inputs)
    else:
        challenger = Challenger(unable="it needs events")
    if challenger.unable and wanted.flow == name:
        raise InputError(
            f"The {name} model cannot be trained: {challenger.unable}, and the log has none. Is a --column missing?"
        )
    return challenger


def _enter(draft: Release, name: str, challenger: Challenger) -> None:
    assert challenger.record
    draft.models[name], draft.reports[name] = challenger.record, challenger.report
    draft.retrained.append(name)
    draft.notes.append(challenger.summary)


def add_retriever(run: Run, draft: Release, parent: Release) -> None:
    if (challenger := _challenger(run, draft, parent, "retriever", Wanted(draft.flow, []))) and challenger.record:
        _enter(draft, "retriever", challenger)


def release_with_models(
    run: Run, draft: Release | None, parent: Release | None, wanted: Wanted, notes: list[str], held: list[str]
) -> Outcome:
    """Publish the draft with the challengers that pass. Those that fail go into a held release after it.

    With no draft, the tables are the parent's. A new generation stands or falls with its retriever.
    """
    tables_changed = draft is not None
    if draft is None:
        assert parent
        draft = restated(parent)
    draft.flow, names, losers = wanted.flow, [] if held or draft.held else wanted.models, {}
    tied = ["retriever"] if parent and "retriever" in parent.models and "retriever" not in draft.models else []
    for name in dict.fromkeys(tied + names):
        if (challenger := _challenger(run, draft, parent, name, wanted)) is None:
            continue
        if challenger.unable:
            (draft.held if name in tied else draft.notes).append(
                f"The {name} model was not trained: {challenger.unable}."
            )
            continue
        finding, holds = "", False
        if challenger.comparison:
            finding, holds = gate_challenger(name, challenger.comparison, run.config.gates)
        if holds and name not in tied:
            losers[name] = challenger, finding
        else:
            _enter(draft, name, challenger)
            (draft.held if holds else draft.notes).extend([finding] * bool(finding))
    if tables_changed or draft.retrained:
        draft.notes += [finding for _, finding in losers.values()]
        outcome = step(decide)(run, draft, notes, held)
    else:
        assert parent
        outcome = Outcome(status="unchanged", release=parent, notes=draft.notes)
    if not losers or outcome.status == "held":
        return outcome
    draft = restated(outcome.release)
    for name, (challenger, _) in losers.items():
        _enter(draft, name, challenger)
    if outcome.status == "published":
        draft.notes.insert(0, f"Release {outcome.release.number} was published first, with the champion.")
    return step(decide)(run, draft, [], [finding for _, finding in losers.values()])
