"""Fit the blend with which the registered encoder searches: its cosines, the catalog's words and the log's clicks."""

from dataclasses import replace

from pydantic import BaseModel

from sidflow.lib.columns import Columns
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.counts.texts import Texts
from sidflow.lib.encoder.search import encoder_network
from sidflow.lib.features.roles import Role
from sidflow.lib.models.blend.files import load_combiners, save_blend
from sidflow.lib.models.blend.ranker import Blend, rank_by_baselines
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.question import Question
from sidflow.lib.release.challengers import DEPTH, Answers
from sidflow.lib.reports.scoring import scored
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Draft, Folder, Index
from sidflow.tasks.features.histories import read_histories
from sidflow.tasks.features.seen import read_seen
from sidflow.tasks.features.split import Features
from sidflow.tasks.models.parts import catalog_ids, index_parts, load_catalog, searched_catalog
from sidflow.tasks.sids.encoder import load_encoder


class EncoderBlend(BaseModel):
    folder: str | None = None  # none where the log has no searches
    summary: str = ""


def blend_encoder(
    run: Run, data: Data, features: Features, encoder: str, vectors: str, index: Index | None
) -> EncoderBlend:
    searches = store.read_table(run.at(features.table(Role.VALIDATION)))[Columns.QUERY]
    if searches.null_count == len(searches):
        return EncoderBlend()

    def build(folder: str) -> EncoderBlend:
        from sidflow.lib.models.blend.fit import fit_combiners  # these import torch
        from sidflow.lib.training.loop import seeded
        from sidflow.tasks.models.judge import Bench

        parts = {"encoder": run.at(encoder, "model")}
        if index:
            parts |= index_parts(run, index)
        else:
            parts["vectors"] = run.at(vectors, "rows")
            parts["texts"] = searched_catalog(run, data.catalog.folder, run.config.encoder.text_columns)
        catalog = load_catalog(parts)
        search = Question.SEARCH
        ids = catalog.table[Columns.ITEM].combine_chunks()
        texts = catalog.texts
        network = encoder_network(load_encoder(run.at(encoder)), catalog.by_query)
        bench = Bench.of(run, data, features, ids, [read_seen(run, encoder)])
        log = bench.log.anonymous().learnable()
        combiners = fit_combiners(log, texts, network, [search], seeded(run.config.seed), bool(index))
        counts = Counts.of(log, texts)
        with store.staged(run.at(folder, "model")) as target:
            save_blend(target, combiners, counts)

        plain = replace(counts, texts=texts.reordered(ids)) if index else counts
        answers = []
        policy = combiners[search].policy
        for cases in bench.cases([search]).values():
            requests = Requests.of_queries(cases.requests.queries)
            found = Blend(counts, network, combiners, bool(index)).rank(requests, DEPTH).items
            baselines = rank_by_baselines(plain, policy.baselines, requests, DEPTH, True)
            answers.append(Answers(search, cases, found, None, baselines, policy=policy))
        sentence = scored("Encoder", answers, bench.judgement(answers, False)).sentence
        return EncoderBlend(folder=folder, summary=f"Encoder: {sentence}" if answers else "")

    return run.workspace.step("encoder-blend", (features.folder, encoder, vectors, index), EncoderBlend, build)


def recount(run: Run, release: Draft, features: Features) -> Folder:
    """The release's blend, with the clicks and trends of these features in place of its own."""
    blend = release.generation.blend
    assert blend

    def build(folder: str) -> Folder:
        ids = catalog_ids(run, release.data)
        log = read_histories(run, release.data, features, ids).log.anonymous().learnable()
        with store.fetched(run.at(blend, "model")) as earlier, store.staged(run.at(folder, "model")) as target:
            save_blend(target, load_combiners(earlier), Counts.of(log, Texts.of(ids)))
        return Folder(folder=folder)

    return run.workspace.step("encoder-counts", (features.folder, blend), Folder, build)
