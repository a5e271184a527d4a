"""The other libraries' side of `peers.py`. It runs in an environment of its own, and prints a line of JSON a result."""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

PATIENCE = 3  # validations with no gain


def _report(**fields):
    print("\nresult", json.dumps(fields), flush=True)


def kmeans(folder, k):
    """Each library at rising effort. The centroids are saved, so that one side works out every error."""
    import rabitqlib
    from superkmeans import SuperKMeans

    x, k = np.load(folder / "x.npy"), int(k)

    def by_rabitqlib(kind, passes):
        model = kind(x.shape[1], k, niter=passes)
        model.train(x)
        return model.centroids

    def by_superkmeans(**options):
        return SuperKMeans(k, x.shape[1], quantizer="rabitq", **options).train(x)

    tries = {"superkmeans, its defaults": by_superkmeans}
    for passes in 2, 4, 8, 16:
        tries[f"rabitqlib QGEMeans, {passes} passes"] = partial(by_rabitqlib, rabitqlib.QGEMeans, passes)
    for passes in 10, 25:
        tries[f"rabitqlib RaBitQKMeans, {passes} passes"] = partial(by_rabitqlib, rabitqlib.RaBitQKMeans, passes)
        flat = {"hierarchical": False, "sampling_fraction": 1.0, "max_points_per_cluster": len(x), "iters": passes}
        tries[f"superkmeans, flat, all rows, {passes} passes"] = partial(by_superkmeans, **flat)
    for number, (name, fit) in enumerate(tries.items()):
        began = time.perf_counter()
        centroids = fit()
        seconds = time.perf_counter() - began
        np.save(folder / f"{number}.npy", centroids)
        _report(name=name, seconds=seconds, file=f"{number}.npy")


def _ndcg(found, wanted):
    """With one wanted item a user."""
    hits = found.merge(wanted[["user_id", "item_id"]])
    return float((1 / np.log2(1 + hits["rank"])).sum() / len(wanted))


def sasrec(folder, options):
    """Trains until validation stops gaining, or for `most_seconds`. Only training is timed."""
    from pytorch_lightning import Trainer
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel

    events, test = (pd.read_csv(folder / f"{name}.csv", dtype=str) for name in ("events", "test"))
    events = events.assign(weight=1, datetime=pd.to_datetime(np.arange(len(events)), unit="s"))
    is_last = ~events.duplicated("user_id", keep="last")
    training, everything = Dataset.construct(events[~is_last]), Dataset.construct(events)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    options = json.loads(options)
    device, stride, most = (options.pop(name) for name in ("device", "epochs_a_score", "most_seconds"))
    model = SASRecModel(
        get_trainer_func=lambda: Trainer(accelerator=device, **quiet), recommend_torch_device=device, **options
    )

    def score(known, wanted):
        found = model.recommend(wanted["user_id"], known, 10, filter_viewed=True, on_unsupported_targets="ignore")
        return _ndcg(found, wanted)

    seconds, scores = 0, []
    while len(scores) - 1 - np.argmax(scores or [0]) < PATIENCE and seconds < most:
        began = time.perf_counter()
        model.fit_partial(training, min_epochs=stride, max_epochs=stride)
        seconds += time.perf_counter() - began
        scores.append(score(training, events[is_last]))
        _report(epochs=stride * len(scores), seconds=seconds, validation=scores[-1], test=score(everything, test))


def als(folder, options):
    """Saves each user's best 20 unseen items."""
    from implicit.als import AlternatingLeastSquares
    from scipy import sparse
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")  # as implicit advises: it has threads of its own
    events = pd.read_csv(folder / "events.csv", dtype=str)
    (rows, users), (columns, items) = pd.factorize(events["user_id"]), pd.factorize(events["item_id"])
    pairs = sparse.csr_matrix((np.ones(len(events), np.float32), (rows, columns)))
    model, began = AlternatingLeastSquares(random_state=0, **json.loads(options)), time.perf_counter()
    model.fit(pairs, show_progress=False)
    seconds = time.perf_counter() - began
    found = model.recommend(np.arange(len(users)), pairs, 20)[0]
    pd.DataFrame({"user_id": users.repeat(20), "item_id": items[found.ravel()]}).to_csv(folder / "found.csv")
    _report(seconds=seconds)


if __name__ == "__main__":
    part, folder, argument = sys.argv[1:]
    {"kmeans": kmeans, "sasrec": sasrec, "als": als}[part](Path(folder), argument)
