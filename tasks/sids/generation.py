"""Record a new generation, and judge its encoder against the champion."""

import numpy as np
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.evaluation.paired import Comparison, compare
from sidflow.lib.evaluation.ranking import ndcg, recall
from sidflow.run import Run
from sidflow.storage.records import Data, Generation, Release
from sidflow.tasks.features.build import Features
from sidflow.tasks.sids.codebooks import Codebooks
from sidflow.tasks.sids.drift import FEWEST_CASES
from sidflow.tasks.sids.embed import embed
from sidflow.tasks.sids.encoder import TrainedEncoder, validation_cases
from sidflow.tasks.sids.retrieval import search_ranks


def record_generation(
    run: Run,
    data: Data,
    features: Features | None,
    encoder: TrainedEncoder | None,
    vectors: str,
    codebooks: Codebooks,
    behaviour: str | None,
) -> Generation:
    def build(_: str) -> Generation:
        metrics = {"codebook_seconds": codebooks.seconds} | (encoder.metrics if encoder else {})
        if encoder and features:
            cases = validation_cases(run.at(features.folder)).filter(pc.field(Columns.QUERY).is_valid())
            if len(cases) >= FEWEST_CASES:
                metrics["encoder_recall_10"] = float(
                    recall(search_ranks(run, encoder.folder, vectors, cases), 10).mean()
                )
        return run.workspace.append(
            "generations",
            lambda number: Generation(
                number=number,
                fingerprint=data.fingerprint,
                recipe=run.config.recipe(),
                encoder=encoder.folder if encoder else None,
                quantizer=codebooks.folder,
                behaviour=behaviour,
                split=features.split if features else "none",
                trained_until=(features.validation_from or features.newest) if features else None,
                metrics=metrics,
            ),
        )

    return run.workspace.step(
        "generation", (data.fingerprint, codebooks.folder, behaviour, run.config.recipe()), Generation, build
    )


def judge_encoder(run: Run, challenger: Release, parent: Release, features: Features) -> Comparison:
    """NDCG@10 on the challenger's validation searches, over the same catalog, where the champion has not seen them."""
    new, old = challenger.generation, parent.generation
    assert new.encoder and old.encoder
    cases = validation_cases(run.at(features.folder)).filter(pc.field(Columns.QUERY).is_valid())
    if old.trained_until and not new.split == old.split == Columns.QUERY:
        cases = cases.filter(pc.field(Columns.TIME) >= old.trained_until)
    elif new.split != old.split or new.recipe["features.validation_share"] > old.recipe["features.validation_share"]:
        cases = cases[:0]
    scores = [np.empty(0)] * 2
    if len(cases):
        same_catalog = parent.data.catalog.folder == challenger.data.catalog.folder
        vectors = (
            parent.vectors
            if same_catalog
            else embed(run, challenger.data, old.encoder, parent.vectors, lambda: features).folder
        )
        scores = [
            ndcg(search_ranks(run, *side, cases), 10)
            for side in ((new.encoder, challenger.vectors), (old.encoder, vectors))
        ]
    return compare(scores[0], scores[1], run.config.gates.tolerance)
