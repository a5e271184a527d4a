"""Every CUDA path beside the CPU of the same machine. DEVICES=cuda leaves the CPU out."""

import os

import numpy as np
import pandas as pd
import pyarrow as pa
import synthetic
from common import read, row, run_parts, sidflow, squared_error, timed, workspace
from logs import catalog_of, is_last, log_of
from shops import LARGE, GeneratedShop
from titles import MODEL

from sidflow import RQVAE, ResidualQuantizer
from sidflow.lib.devices import choose_device, training_device
from sidflow.lib.encoder.config import EncoderConfig
from sidflow.lib.encoder.examples import Examples
from sidflow.lib.encoder.fit import fit_encoder
from sidflow.lib.models import SPECS
from sidflow.lib.training.loop import seeded

DEVICES = os.environ.get("DEVICES", "cuda,cpu").split(",")


def quantizer(_):
    """On a million vectors of width 128. The RQ-VAE gets 20,000 of them."""
    x = synthetic.mixture(np.random.default_rng(0), 10**6, 128, 20_000)
    row("method", "codes", "balanced", "device", "fit s", "encode s", "error", "largest share of a first code")
    for method, size, balance, rows in (
        (ResidualQuantizer, 256, False, x),
        (ResidualQuantizer, 256, True, x),
        (ResidualQuantizer, 4096, False, x),
        (ResidualQuantizer, 4096, True, x),
        (RQVAE, 256, True, x[:20_000]),
    ):
        for device in DEVICES:
            model = method([size] * 3, balance, device=device)
            if method is ResidualQuantizer:
                model.fit(rows[:300_000])  # compiles its kernels
            fitting = timed(model.fit, rows)[0]
            encoding, codes = timed(model.encode, rows, repeats=2)
            largest = np.bincount(codes[:, 0]).max() * size / len(rows)
            row(
                method.__name__,
                size,
                balance,
                device,
                fitting,
                encoding,
                squared_error(rows, model.decode(codes)),
                largest,
            )


def _fit_encoder(events, catalog):
    """On items that follow each other. Each user's last pair validates."""
    steps = events.assign(previous_id=events.groupby("user_id")["item_id"].shift()).dropna()
    learned, cases = steps[~is_last(steps)], steps[is_last(steps)].head(5000)
    neighbours = pa.table(
        {"item_id": list(learned["previous_id"]), "other_id": list(learned["item_id"]), "weight": np.ones(len(learned))}
    )
    pairs = neighbours.rename_columns(["query", "item_id", "weight"]).slice(0, 0)
    cases = pa.table({name: list(cases[name]) for name in ("previous_id", "item_id")})
    cases = cases.append_column("query", pa.nulls(len(cases), pa.string()))
    examples = Examples.of(catalog.table, catalog.columns, pairs, neighbours)
    return fit_encoder(examples, catalog.columns, cases, EncoderConfig())


def _fit_network(name, catalog, log):
    method, rng = SPECS[name].method({}), seeded(0)
    log = method.usable(log)
    model = method.build(catalog, log.training(), method.default_plan(catalog, log)).to(training_device())
    return model.fit(rng, model.validator(log))


def networks(data):
    """Each network's training alone, with its defaults, on Amazon Beauty. Each user's last event validates."""
    events, catalog = read(data / "amazon_beauty/events.csv"), catalog_of(read(data / "amazon_beauty/items.csv"))
    log = log_of(events, catalog, is_last(events))
    row("network", "device", "s", "steps", "best validation")
    for device in DEVICES:
        choose_device(device)
        seconds, (encoder, history) = timed(_fit_encoder, events, catalog)
        row("encoder", device, seconds, history.steps, max(history.scores))
        catalog.vectors = encoder.items(catalog.table)
        codes = ResidualQuantizer((32, 32, 32)).fit(catalog.vectors).encode(catalog.vectors)
        ties = pd.DataFrame(codes).groupby([0, 1, 2]).cumcount()
        catalog.tokens = pa.array(
            [[f"<a_{a}>", f"<b_{b}>", f"<c_{c}>", f"<d_{d}>"] for (a, b, c), d in zip(codes, ties, strict=True)]
        )
        for name in SPECS:
            seconds, history = timed(_fit_network, name, catalog, log)
            row(name, device, seconds, history.steps, max(history.scores))


def _daily(folder, device, inputs, later, *settings):
    """The seconds of a run, and what `evaluate` then makes of each model on the `later` events."""
    home = "--home", folder / device
    seconds = sidflow("run", "daily", *home, *inputs, f"--set=device={device}", *settings).seconds
    for each in sidflow("evaluate", *home, "--events", later).answer["scores"]:
        row(device, seconds, each["name"], each["cases"], each["ndcg"])


def beauty(data):
    """The first `daily` with every model, judged on the last twentieth of the log."""
    events = read(data / "amazon_beauty/events.csv")
    times = pd.to_numeric(events["timestamp"])
    is_later = times > times.quantile(0.95)
    row("device", "run s", "model", "cases", "NDCG@10")
    with workspace("devices-beauty") as folder:
        events[~is_later].to_csv(folder / "events.csv", index=False)
        events[is_later].to_csv(folder / "later.csv", index=False)
        inputs = "--events", folder / "events.csv", "--items", data / "amazon_beauty/items.csv"
        for device in DEVICES:
            _daily(folder, device, inputs, folder / "later.csv")


def large_shop(_):
    """The first `daily` on 5 million events and 100,000 items, and the one of the next day."""
    row("device", "first s", "next s")
    for device in DEVICES:
        with workspace(f"devices-shop-{device}") as folder:
            shop, seconds = GeneratedShop(folder, *LARGE), []
            for later in 0, 1:
                shop.write(later)
                inputs = (f"--{name}={path}" for name, path in shop.inputs.items())
                seconds.append(
                    sidflow("run", "daily", "--home", folder / "home", *inputs, f"--set=device={device}").seconds
                )
            row(device, *seconds)


def transformer(data):
    """`sids` on Home Depot, which fine-tunes a pretrained encoder."""
    row("device", "run s", "Recall@10")
    with workspace("devices-transformer") as folder:
        inputs = [f"--{name}={data}/homedepot/{name}.csv" for name in ("events", "items")]
        for device in DEVICES:
            home = "--home", folder / device
            seconds = sidflow(
                "run", "sids", *home, *inputs, f"--set=device={device}", f"--set=encoder.model={MODEL}"
            ).seconds
            scores = sidflow("evaluate", *home, "--events", data / "homedepot/test.csv").answer["scores"]
            row(device, seconds, *(each["recall"] for each in scores if each["name"] == "encoder"))


if __name__ == "__main__":
    run_parts(__doc__, quantizer, networks, beauty, large_shop, transformer)
