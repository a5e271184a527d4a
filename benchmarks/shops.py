"""Generated logs of any size, one Parquet file a day."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sidflow.lib.shop import START, generate_shop

SEED = 2  # profiling and tuning used 0 and 1
SMALL, LARGE, HUGE = (500, 6000, 20), (100_000, 5_000_000, 20), (1_000_000, 50_000_000, 50)  # items, events, days


def shop_name(size):
    return f"shop-{size[0]}-{size[1]}"


def draws(count, seed=0):
    """For a column by which filters pass items at random."""
    return np.random.default_rng(seed).integers(10_000, size=count)


class GeneratedShop:
    """A user has 25 events, mostly in one kind of product; a query is two words of the title."""

    def __init__(self, folder, items, events, days):
        self.folder, self.items, self.events, self.days = folder, items, events, days
        self.inputs = {"events": str(folder / "logs"), "items": str(folder / "items.parquet")}

    @property
    def later(self):
        """The days since the first run that have been written."""
        return sum(1 for _ in self.folder.glob("logs/[0-9]*")) - self.days

    def write(self, later=0, stock_seed=0, earlier=0):
        """The log and the catalog, `later` days after the first run. Each day adds a thousandth to the catalog.

        `earlier` days go before the first.
        """
        rng, items, count = np.random.default_rng(SEED), self.items, self.events // self.days
        everything = generate_shop(items + items // 100, 1, 1, seed=SEED).items
        with_stock = everything.append_column("draw", pa.array(draws(len(everything), stock_seed)))
        pq.write_table(with_stock[: items + later * max(1, items // 1000)], self.inputs["items"])
        catalog = everything[:items].sort_by("category")
        words, popularity = pc.utf8_split_whitespace(catalog["title"]), (1 / (20 + rng.permutation(items))).cumsum()
        queries = pa.concat_arrays(
            [pc.binary_join(pc.list_slice(words, start, start + 2), " ").combine_chunks() for start in (0, 1)]
        )
        tastes = rng.random(self.events // 25)
        (self.folder / "logs").mkdir(exist_ok=True)
        for day in range(-earlier, self.days + 10):
            file, rng = self.folder / f"logs/{day:03}.parquet", np.random.default_rng([SEED, day % (1 << 32)])
            if day >= self.days + later:
                file.unlink(missing_ok=True)
            elif not file.exists():
                users = rng.integers(len(tastes), size=count)
                places = (tastes[users] + 0.01 * rng.standard_t(2, count)) % 1
                chosen = np.searchsorted(popularity, places * popularity[-1])
                columns = {
                    "user_id": users,
                    "item_id": catalog["item_id"].take(chosen),
                    "query": queries.take(chosen + items * rng.integers(2, size=count)),
                    "timestamp": int(START.timestamp()) + 86_400 * day + np.sort(rng.integers(86_400, size=count)),
                }
                pq.write_table(pa.table(columns), file)

    def requests(self, count):
        """For each registered model. A tenth of the tokenizer's items are new."""
        events = pq.read_table(self.folder / "logs/000.parquet").to_pandas().sample(count, replace=True, random_state=0)
        events = events.astype(str).reset_index(drop=True)
        items = events["item_id"].where(events.index % 10 != 9, "new")
        users = events[["user_id"]]
        return {
            "tokenizer": items.to_frame().assign(title=events["query"]),
            "encoder": events[["query"]],
            "retriever": events[["user_id", "query"]],
            **dict.fromkeys(("dhe", "ciess", "automlp"), users),
        }
