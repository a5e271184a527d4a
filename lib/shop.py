"""A generated shop: a long-tailed catalog, profiles, and weeks of searches with typos, clicks and purchases."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns

DEPARTMENTS = {
    "Kitchen": (
        "steel, ceramic, nonstick, glass, copper",
        "frying pan, kettle, chef knife, blender, mixing bowl, teapot",
    ),
    "Outdoors": (
        "ultralight, waterproof, insulated, folding, alpine",
        "tent, sleeping bag, backpack, lantern, hammock, stove",
    ),
    "Electronics": (
        "wireless, portable, smart, compact, usb",
        "headphones, speaker, keyboard, charger, webcam, monitor",
    ),
    "Clothing": ("wool, linen, denim, slim, quilted", "jacket, sweater, trousers, scarf, shirt, dress"),
    "Sports": (
        "training, junior, carbon, padded, pro",
        "running shoes, yoga mat, dumbbells, tennis racket, helmet, gloves",
    ),
    "Home": ("oak, velvet, bamboo, rustic, woven", "floor lamp, bookshelf, cushion, rug, mirror, desk"),
    "Toys": ("wooden, plush, magnetic, musical, mini", "puzzle, robot, train set, doll house, building blocks, kite"),
    "Beauty": (
        "organic, hydrating, gentle, herbal, travel",
        "shampoo, face cream, lip balm, sunscreen, perfume, hair dryer",
    ),
}
COLOURS = ("black", "white", "red", "blue", "green", "grey", "yellow", "silver")
SYLLABLES = ("vor", "ke", "lun", "ta", "mi", "zen", "dro", "pel", "qui", "sa", "nor", "bex")
AGES = ("18-24", "25-34", "35-49", "50+")
CIRCLES, ITEMS_OF_A_TASTE, HITS = 40, 20, 8  # a circle of shoppers shares a taste
SAME_VISIT = 0.5  # share of searches that go on with the visit before them
START = datetime(2026, 3, 2, tzinfo=UTC)


class Shop(NamedTuple):
    events: pa.Table
    items: pa.Table
    users: pa.Table


def _catalog(count: int, rng: np.random.Generator) -> tuple[pa.Table, Array, list[tuple[str, str, str, str]]]:
    products = [
        (name, noun, traits.split(", ")) for name, (traits, nouns) in DEPARTMENTS.items() for noun in nouns.split(", ")
    ]
    brands = ["".join(rng.choice(SYLLABLES, 2 + n % 2)).title() for n in range(20 + count // 50)]
    share = 1 / (3 + rng.permutation(len(products)))
    kinds = rng.choice(len(products), count, p=share / share.sum())
    rows = []
    words = []
    for number, kind in enumerate(kinds):
        department, noun, traits = products[kind]
        brand = brands[(kind // 6 * 7 + rng.zipf(1.5)) % len(brands)]
        words.append((noun, brand, traits[rng.integers(len(traits))], COLOURS[rng.integers(len(COLOURS))]))
        title = f"{brand} {words[-1][2]} {noun} {rng.integers(10, 990)}, {words[-1][3]}"
        rows.append(
            {Columns.ITEM: f"P{number:06}", "title": title, "brand": brand, "category": f"{department} > {noun}"}
        )
    return pa.Table.from_pylist(rows), kinds, words


def _query(words: tuple[str, ...], draws: Array) -> str:
    noun, *others = words
    query = " ".join([word for word, draw in zip(others, draws, strict=False) if draw < 0.45] + [noun]).lower()
    at = int(draws[4] * (len(query) - 1))
    typo = query[:at] + query[at + 1 :] if draws[3] < 0.08 else query[:at] + query[at + 1] + query[at] + query[at + 2 :]
    return typo if draws[3] < 0.15 else query


class _Habits:
    """Shoppers come back for items that they have had, and keep to a few of a department. Each week has its hits."""

    def __init__(self, kinds: Array, users: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.had = list[list[int]]([] for _ in range(users))
        self.circles = rng.integers(CIRCLES, size=users)
        departments = [
            np.flatnonzero(kinds // 6 == kinds[item] // 6) for item in rng.integers(len(kinds), size=CIRCLES)
        ]
        self.tastes = [rng.choice(department, ITEMS_OF_A_TASTE) for department in departments]
        self.hits = rng.integers(len(kinds), size=(53, HITS))

    def choice(self, user: int, second: int, otherwise: int) -> int:
        draw = self.rng.random()
        item = otherwise
        if draw < 0.15 and self.had[user]:
            item = int(self.rng.choice(self.had[user]))
        elif draw < 0.4:
            item = self.rng.choice(self.tastes[self.circles[user]])
        elif draw < 0.47:
            item = self.rng.choice(self.hits[second // (7 * 86_400) % 53])
        self.had[user].append(item)
        return item


def generate_shop(
    items: int = 2000, users: int = 1500, searches: int = 20_000, days: int = 28, seed: int = 0, habits: bool = False
) -> Shop:
    """With `habits`, shoppers have lasting tastes, repeats and longer visits, and each week has its hits."""
    rng = np.random.default_rng(seed)
    catalog, kinds, words = _catalog(items, rng)
    ages = rng.integers(len(AGES), size=users)
    genders = rng.integers(2, size=users)
    profiles = {
        Columns.USER: [f"U{number:06}" for number in range(users)],
        "age": np.array(AGES)[ages],
        "gender": np.array(["female", "male"])[genders],
        "membership": rng.choice(["none", "plus"], users, p=[0.8, 0.2]),
    }
    popularity = 1 / (5 + rng.permutation(items))
    order = np.argsort(kinds, kind="stable")
    edges = np.append(0, popularity[order].cumsum())[np.searchsorted(kinds[order], np.arange(49))]
    cumulative = popularity[order].cumsum()
    activity = rng.lognormal(0, 1, users)
    seconds = np.sort(rng.integers(days * 86_400, size=searches))
    shoppers = rng.choice(users, searches, p=activity / activity.sum())
    if habits:
        for search in np.flatnonzero(np.random.default_rng([seed, 2]).random(searches) < SAME_VISIT):
            shoppers[search] = shoppers[search - 1]
    last: dict[int, int] = {}
    rows = []
    leanings = _Habits(kinds, users, np.random.default_rng([seed, 1]))
    for second, user, draws in zip(seconds.tolist(), shoppers.tolist(), rng.random((searches, 10)), strict=True):
        # Shoppers go on to the next product of a department, or return to the department that their profile favours.
        kind = (2 * ages[user] + genders[user]) * 6 + int(draws[5] * 6) if draws[6] < 0.8 else int(draws[5] * 48)
        kind = last[user] // 6 * 6 + (last[user] + 1) % 6 if user in last and draws[6] < 0.5 else kind
        place = np.searchsorted(cumulative, edges[kind] + draws[7] * (edges[kind + 1] - edges[kind]))
        item = order[min(place, items - 1)]
        if habits:
            item = leanings.choice(user, second, item)
        last[user] = kinds[item]
        query = _query(words[item], draws)
        steps = [(order[(place + 1) % items], "impression")] * int(draws[9] < 0.3) + [(item, "click")]
        steps += [(item, "cart")] * int(draws[8] < 0.3) + [(item, "purchase")] * int(draws[8] < 0.2)
        for step, (shown, event_type) in enumerate(steps):
            rows.append(
                (
                    f"U{user:06}",
                    query,
                    f"P{shown:06}",
                    event_type,
                    START + timedelta(seconds=second + 9 * step),
                )
            )
    events = pa.table(
        list(map(list, zip(*rows, strict=True))),
        [Columns.USER, Columns.QUERY, Columns.ITEM, Columns.TYPE, Columns.TIME],
    )
    return Shop(events, catalog, pa.table(profiles))
