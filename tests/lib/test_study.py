import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from planted import QUICK, catalog_of, log_of, topical_histories
from sidflow.lib.models.retriever.config import RetrieverConfig
from sidflow.lib.study.config import StudyConfig
from sidflow.lib.study.retrieval import Experiment
from sidflow.lib.study.variants import Variant
from sidflow.lib.training import schedule


@pytest.mark.parametrize(("first_pace", "is_cut_short"), [(0.001, False), (1, True)])
def test_a_machine_that_slows_down_changes_no_variants_result(rng, monkeypatch, first_pace, is_cut_short):
    catalog = catalog_of(np.arange(120))
    log = log_of(topical_histories(rng), catalog)
    config = RetrieverConfig(**QUICK["retriever"] | {"max_steps": 80, "minutes": 1})
    experiment, results = Experiment(catalog, log, config, StudyConfig(effort=0.5), 0), []
    for seconds_a_step in first_pace, 5:
        clock = itertools.count(step=seconds_a_step)
        monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=clock.__next__))
        results.append(experiment.train(Variant("same", {}, None, catalog.tokens, None)))
    assert (experiment.steps < 40) == is_cut_short
    assert np.isfinite(results[0].validation).any()
    np.testing.assert_array_equal(results[0].validation, results[1].validation)
