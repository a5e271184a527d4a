"""Record a new generation."""

import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.evaluation.ranking import ndcg, recall
from sidflow.lib.features.roles import Role
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Generation, Index
from sidflow.tasks.features.split import Features
from sidflow.tasks.sids.codebooks import Codebooks
from sidflow.tasks.sids.drift import FEWEST_CASES
from sidflow.tasks.sids.encoder import TrainedEncoder
from sidflow.tasks.sids.retrieval import search_ranks


def record_generation(
    run: Run,
    data: Data,
    features: Features | None,
    encoder: TrainedEncoder | None,
    vectors: str,
    index: Index | None,
    codebooks: Codebooks,
    behaviour: str | None,
    blend: str | None,
) -> Generation:
    def build(_: str) -> Generation:
        metrics = {"codebook_seconds": codebooks.seconds} | (encoder.metrics if encoder else {})
        if encoder and features:
            cases = store.read_table(run.at(features.table(Role.VALIDATION))).filter(pc.field(Columns.QUERY).is_valid())
            if len(cases) >= FEWEST_CASES:
                ranks = search_ranks(run, encoder.folder, vectors, cases, index)
                metrics["encoder_recall_10"] = float(recall(ranks, 10).mean())
                metrics["encoder_ndcg_10"] = float(ndcg(ranks, 10).mean())
        return run.workspace.append(
            "generations",
            lambda number: Generation(
                number=number,
                fingerprint=data.fingerprint,
                recipe=run.config.recipe(),
                encoder=encoder.folder if encoder else None,
                quantizer=codebooks.folder,
                behaviour=behaviour,
                blend=blend,
                split=features.split if features else "none",
                trained_until=encoder.trained_until if encoder else None,
                metrics=metrics,
                training_run=encoder.training_run if encoder else None,
            ),
        )

    return run.workspace.step(
        "generation", (data.fingerprint, codebooks.folder, behaviour, blend, run.config.recipe()), Generation, build
    )
