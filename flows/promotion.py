"""Publishing a held release on purpose."""

from sidflow.config import GENERATION_SECTIONS
from sidflow.flows.drafts import Proposal, update
from sidflow.flows.models import with_tied_models
from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS
from sidflow.lib.release.findings import Code, decide, note, overruled
from sidflow.lib.release.tables import Baseline
from sidflow.run import Run
from sidflow.storage import releases
from sidflow.storage.records import Draft, Manifest, Memory, Release
from sidflow.tasks.outcome import Outcome
from sidflow.tasks.release.gates import accepted_baseline
from sidflow.tasks.release.publish import following, publish, until_not_overtaken
from sidflow.tasks.sids.drift import misfit
from sidflow.tracking import aliases


def _baseline(draft: Draft, release: Release) -> Baseline:
    """What the user accepts with a release becomes what the gates compare with."""
    baseline = draft.baseline if release.kind in ("model", "counts", "day", "versions") else accepted_baseline(draft)
    accepts_traffic = any(each.code in (Code.DAY_TRAFFIC, Code.LOG_LOSS) for each in release.findings)
    since = release.data.horizon if accepts_traffic else draft.baseline.traffic_since
    return baseline.model_copy(update={"traffic_since": since})


def _is_next(run: Run, release: Release, manifest: Manifest) -> bool:
    """Whether it can be published just as it is: nothing has come in between, or only releases of its own run."""
    ledger = releases.read_ledger(run.workspace, release.generation.number)[release.ids.ledger_length :]
    if release.ids.issued and ledger[:1] not in ([], [release.ids.issued]):
        return False
    parents = [release.parent]
    if release.number in manifest.rolled_back:
        parents += [each.parent for each in releases.all_releases(run.workspace) if each.run == release.run]
    return (manifest.release and manifest.release.number) in parents


def _generation_brought_up_to_date(run: Run, release: Release, parent: Release) -> Proposal:
    """A held generation, on the catalog that has been published since."""
    overtaken = f"Release {release.number} was overtaken by release {parent.number}"
    if reason := misfit(run, parent.data, release.generation):
        raise InputError(f"{overtaken}, and {reason}. Run again with --set refit=always.")
    releases.reserve_ids(run.workspace, release)  # its retriever has learned them, so they must not be dealt anew
    draft, findings = update(run, parent.data, release, parent)
    if not decide(findings).promotable:
        reasons = " ".join(finding.text for finding in findings if finding.holds)
        raise InputError(f"{overtaken}, and cannot be brought up to date. {reasons}")
    tied = [name for name in release.models if name in SPECS and SPECS[name].reads_ids]
    settings = {name: own for name, own in release.memory.settings.items() if name in {*GENERATION_SECTIONS, *tied}}
    draft = draft.with_models_of(release, tied).but(memory=Memory(settings=settings))
    findings = [note(f"{overtaken}, so its generation was brought up to date.")]
    return with_tied_models(run, Proposal(draft, findings), parent)  # the workspace may have gained one since


def _carried_forward(run: Run, release: Release, parent: Release) -> Proposal:
    """What is new in an overtaken release, on the release that is published now."""
    same_ids = release.generation.number == parent.generation.number
    if release.kind == "generation" and not same_ids:
        return _generation_brought_up_to_date(run, release, parent)
    if spans := [span for span in release.admitted_days() if span in parent.data.suspect]:
        text = f"The events of {', '.join(map(str, spans))} are admitted, and the next training learns from them."
        return Proposal(following(run, parent).admitting(spans), [note(text)])
    names = [name for name in release.retrained if same_ids or not SPECS[name].reads_ids]
    if not names or release.number > parent.number:
        raise InputError(
            f"A later release has overtaken release {release.number}. Run the flow again to get a current one."
        )
    memory = Memory(settings={name: own for name, own in release.memory.settings.items() if name in names})
    draft = following(run, parent).with_models_of(release, names).but(kind="model", retrained=names, memory=memory)
    text = f"The models of release {release.number} were brought up to the catalog of release {parent.number}."
    return Proposal(draft, [note(text)])


def _promote(run: Run, number: int) -> Outcome:
    workspace = run.workspace
    manifest = releases.read_manifest(workspace)
    release = releases.read_release(workspace, number)
    state = releases.state(manifest, release)
    if state == "published":
        releases.change_manifest(workspace, lambda manifest: setattr(manifest, "frozen", False))
        return Outcome(notes=["Runs will publish again."] if manifest.frozen else [])
    if not release.promotable:
        raise InputError(f"Release {number} cannot be promoted. {' '.join(release.held)}")
    if state == "superseded":
        raise InputError(
            f"Release {number} was published before, and later ones have replaced it. Use `sidflow rollback`."
        )
    if _is_next(run, release, manifest):
        release = release.but(
            parent=manifest.release and manifest.release.number,
            run=release.run if state == "rolled back" else run.id,  # so that a rollback undoes just this
            findings=overruled(release.findings),
            baseline=_baseline(release, release),
        )
        releases.commit(workspace, release, promoted=True)
        workspace.write(f"releases/{number}.json", release)
        return Outcome([release])
    draft, findings = _carried_forward(run, release, releases.published(workspace))
    # The user has overruled the release's findings, but not those of a model that had to be trained just now.
    return Outcome([publish(run, draft.but(baseline=_baseline(draft, release)), findings, promoted=True)])


def promote(run: Run, number: int) -> Outcome:
    aliases.check_registry(run.workspace)
    with run.workspace.lock("release"):
        outcome = until_not_overtaken(lambda: _promote(run, number))
        aliases.follow_manifest(run.workspace)
        return outcome.ending_at(releases.published(run.workspace))
