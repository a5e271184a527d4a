"""Drafting a release's tables: from logs and a catalog to semantic IDs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from sidflow.flows.steps import step
from sidflow.lib.models import SPECS
from sidflow.lib.release.challengers import challenger_findings
from sidflow.lib.release.findings import Finding, note
from sidflow.lib.reports.scoring import gain_metrics
from sidflow.lib.sids.coherence import Coherence
from sidflow.run import Run
from sidflow.storage.records import Data, Draft, Generation, Ids, Index, ModelRecord, Release
from sidflow.tasks.features.pairs import count_pairs
from sidflow.tasks.features.split import Features, split_events
from sidflow.tasks.release.gates import accepted_baseline, gate_tables
from sidflow.tasks.sids.assign import assign
from sidflow.tasks.sids.behaviour import fit_behaviour, join_behaviour
from sidflow.tasks.sids.blend import EncoderBlend, blend_encoder
from sidflow.tasks.sids.checks import validate_ids
from sidflow.tasks.sids.codebooks import fit_codebooks
from sidflow.tasks.sids.coherence import check_meaning
from sidflow.tasks.sids.drift import figures_at_fit, measure_drift, recent_start
from sidflow.tasks.sids.embed import embed, has_same_content, lenders
from sidflow.tasks.sids.encoder import train_encoder
from sidflow.tasks.sids.generation import record_generation
from sidflow.tasks.sids.index import index_items, index_notes
from sidflow.tasks.sids.monitor import compare_ids, monitor


class Proposal(NamedTuple):
    draft: Draft
    findings: list[Finding]


def _with_champions(draft: Draft, parent: Release) -> Draft:
    """The parent's models, to be registered again wherever the tables that they carry have changed."""
    tables, parents = (
        (each.data.catalog.folder, each.vectors, each.index, each.ids.folder) for each in (draft, parent)
    )
    if tables == parents:
        return draft.but(models=parent.models, reports=parent.reports | draft.reports)
    same_ids = draft.generation.number == parent.generation.number
    names = [name for name in parent.models if name in SPECS and (same_ids or not SPECS[name].reads_ids)]
    return draft.with_models_of(parent, names)


def _propose(
    run: Run,
    data: Data,
    generation: Generation,
    vectors: str,
    index: Index | None,
    parent: Release | None,
    coherence_of: Callable[[Ids], Coherence | None],
) -> Proposal:
    """The release that a generation gives on this data: IDs, their checks, and the report."""
    ids = step(assign)(run, generation, join_behaviour(run, vectors, generation.behaviour), parent)
    checked = None if parent and ids.folder == parent.ids.folder else step(validate_ids)(run, data, ids)
    findings = checked.findings if checked else []
    findings += index_notes(index, parent.index if parent else None)
    monitored = step(monitor)(run, ids, generation, coherence_of(ids))
    own = ModelRecord(trained_until=generation.trained_until)
    is_new = parent is None or generation.number != parent.generation.number
    draft = Draft(
        kind="generation" if is_new else "ids",
        parent=parent.number if parent else None,
        data=data,
        generation=generation,
        vectors=vectors,
        lenders=lenders(run, vectors),
        index=index,
        ids=ids,
        diagnosis=monitored.diagnosis,
        reports={"hourglass": monitored.report} | ({"ids": checked.report} if checked else {}),
        models=dict.fromkeys(["tokenizer", "encoder"] if generation.encoder else ["tokenizer"], own),
    )
    draft = draft.but(at_fit=figures_at_fit(draft), baseline=accepted_baseline(draft))
    if parent is None:
        return Proposal(draft, findings)
    compared = step(compare_ids)(run, parent.ids, ids, is_new)
    draft = _with_champions(draft, parent).but(
        days=parent.days,
        changes=compared.counts,
        mapping=compared.folder,
        baseline=parent.baseline.with_size(ids.items),
    )
    return Proposal(draft, findings + step(gate_tables)(run, draft, parent))


def update(run: Run, data: Data, base: Release, parent: Release) -> Proposal:
    """Bring the generation of `base` up to this data, moving none of its IDs."""

    def recent_pairs(about: pa.Array) -> str:
        return step(count_pairs)(run, data, step(split_events)(run, data), about, recent_start(data))

    vectors = base.vectors
    encoder = base.generation.encoder
    needs_whole_table = base.lenders and data.catalog.rows < run.config.index.min_items  # for its models to carry
    if needs_whole_table or not has_same_content(run, data, base):
        vectors = step(embed)(run, data, encoder, base.vectors, recent_pairs).folder
    index = step(index_items)(
        run, data, encoder, vectors, base.generation.recipe.get("encoder.text_columns"), base.index
    )
    draft, findings = _propose(run, data, base.generation, vectors, index, parent, lambda _: base.diagnosis.coherence)
    draft = draft.but(at_fit=base.at_fit)
    if base.drift and (vectors, data.logs, data.as_of) == (base.vectors, base.data.logs, base.data.as_of):
        return Proposal(draft.but(drift=base.drift), findings)
    return Proposal(draft.but(drift=step(measure_drift)(run, draft, base)), findings)


def _split_note(features: Features) -> Finding:
    rows = features.rows
    which = "the latest " if features.latest.start else ""
    return note(
        f"Of {which}{rows['events']:,} events, {rows['validation']:,} were held out for validation, "
        f"by {features.split}, and {rows['judge']:,} to judge models."
        if rows["validation"]
        else "No events could be held out for validation."
    )


def refit(run: Run, data: Data, parent: Release | None) -> Proposal:
    """A new generation: the encoder, then its codebooks."""
    features = encoder = behaviour = None
    if data.vectors is None:
        features = step(split_events)(run, data)
        pairs = step(count_pairs)(run, data, features)
        encoder = step(train_encoder)(run, data, features, pairs, None if run.config.afresh else parent)

    def all_pairs(about: pa.Array) -> str:
        return step(count_pairs)(run, data, step(split_events)(run, data), about)

    vectors = step(embed)(run, data, encoder.folder if encoder else None, None, all_pairs).folder
    if run.config.ids.needs_events:
        behaviour = step(fit_behaviour)(run, features or step(split_events)(run, data), vectors)
    codebooks = step(fit_codebooks)(run, join_behaviour(run, vectors, behaviour), parent)
    index = step(index_items)(
        run, data, encoder.folder if encoder else None, vectors, run.config.encoder.text_columns, None
    )
    blend = (
        step(blend_encoder)(run, data, features, encoder.folder, vectors, index)
        if features and encoder
        else EncoderBlend()
    )
    generation = step(record_generation)(
        run, data, features, encoder, vectors, index, codebooks, behaviour, blend.folder
    )
    draft, findings = _propose(
        run, data, generation, vectors, index, parent, partial(step(check_meaning), run, data, features)
    )
    if features:
        findings = [*findings, _split_note(features)]
    if blend.summary:
        findings.append(note(blend.summary))
    if features and parent and parent.generation.encoder:
        from sidflow.tasks.sids.judge import judge_encoder  # it imports torch

        judgement = step(judge_encoder)(run, draft, features, parent)
        findings += challenger_findings("encoder", judgement, run.config.gates)
        judged = draft.models["encoder"].model_copy(update={"metrics": gain_metrics(judgement)})
        draft = draft.but(models=draft.models | {"encoder": judged})
    return Proposal(draft, findings)
