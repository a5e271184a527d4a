"""Publishing a held release on purpose."""

from sidflow.flows.models import add_retriever, carry_models, restated
from sidflow.flows.sids import update
from sidflow.lib.errors import InputError
from sidflow.run import Run
from sidflow.storage import releases
from sidflow.storage.records import Release
from sidflow.tasks.outcome import Outcome
from sidflow.tasks.release.gates import accepted_baseline
from sidflow.tasks.release.publish import publish, until_not_overtaken
from sidflow.tasks.sids.drift import misfit
from sidflow.tracking import registry


def _promoted(run: Run, draft: Release, parent: Release, note: str) -> Release:
    draft.notes, draft.held, draft.baseline = [note], [], accepted_baseline(draft)
    if "retriever" in parent.models and "retriever" not in draft.models:  # the workspace has gained one since
        add_retriever(run, draft, parent)
    return publish(run, draft, promoted=True)


def _brought_up_to_date(run: Run, release: Release, parent: Release) -> Release:
    """A held generation, on the catalog that has been published since."""
    overtaken = f"Release {release.number} was overtaken by release {parent.number}"
    if reason := misfit(run, parent.data, release.generation):
        raise InputError(f"{overtaken}, and {reason}. Run again with --set refit=always.")
    draft = update(run, parent.data, release, parent)
    if "retriever" in release.models:
        carry_models(draft, release, ["retriever"])
    if not draft.promotable:
        raise InputError(f"{overtaken}, and cannot be brought up to date. {' '.join(draft.held)}")
    return _promoted(run, draft, parent, f"{overtaken}, so its generation was brought up to date.")


def _promote(run: Run, number: int) -> Outcome:
    workspace = run.workspace
    manifest, release = releases.read_manifest(workspace), releases.read_release(workspace, number)
    parent, state = manifest.release, releases.state(manifest, release)
    if parent and state == "published":
        releases.change_manifest(workspace, lambda manifest: setattr(manifest, "frozen", False))
        return Outcome(status="unchanged", release=parent, notes=["Runs will publish again."] * manifest.frozen)
    if not release.promotable:
        raise InputError(f"Release {number} cannot be promoted. {' '.join(release.held)}")
    if state == "superseded":
        raise InputError(
            f"Release {number} was published before, and later ones have replaced it. Use `sidflow rollback`."
        )
    ledger = releases.read_ledger(workspace, release.generation.number)[release.ids.ledger_length :]
    seats_free = not release.ids.issued or ledger[:1] in ([], [release.ids.issued])
    if release.parent == (parent and parent.number) and seats_free:
        release.notes, release.held = [f"Promoted despite this: {reason}" for reason in release.held], []
        release.baseline = accepted_baseline(release)
        releases.publish(workspace, release, promoted=True)
        workspace.write(f"releases/{number}.json", release)
        return Outcome(status="published", release=release)
    if (
        parent
        and release.generation.number == parent.generation.number
        and release.retrained
        and number < parent.number
    ):
        draft = restated(parent)
        carry_models(draft, release, release.retrained)
        note = f"The models of release {number} were brought up to the catalog of release {parent.number}."
        return Outcome(status="published", release=_promoted(run, draft, parent, note))
    if parent is None or release.generation.number == parent.generation.number:
        raise InputError(f"A later release has overtaken release {number}. Run the flow again to get a current one.")
    return Outcome(status="published", release=_brought_up_to_date(run, release, parent))


def promote(run: Run, number: int) -> Outcome:
    with run.workspace.lock("release"):
        outcome = until_not_overtaken(lambda: _promote(run, number))
        registry.follow_manifest(run.workspace)
    return outcome
