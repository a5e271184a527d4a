"""Where crowding comes from: across levels and sizes, in the residuals, and on synthetic vectors."""

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.quantize.estimators import ResidualQuantizer
from sidflow.lib.reports.comparison import Row, Section
from sidflow.lib.sids.diagnosis import Diagnosis
from sidflow.lib.study.variants import diagnosed

MOST_ITEMS = 100_000
BINS = 40
SYNTHETIC_ITEMS = 20_000
SYNTHETIC_SIZE = 64


def _unbalanced(x: Array, sizes: list[int], seed: int) -> tuple[Diagnosis, Array]:
    """The diagnosis, and the (items, levels) lengths of the residuals that each level leaves."""
    blocks = list(ResidualQuantizer(sizes, False, seed).fit(x).encode_blocks(x))
    codes, errors = (np.concatenate([block[part] for block in blocks]) for part in (1, 2))
    return diagnosed(codes, sizes), np.sqrt(np.maximum(errors, 0))


def _row(name: str, diagnosis: Diagnosis) -> Row:
    ginis: dict[str, float | None] = {
        f"level {number} Gini": level.gini for number, level in enumerate(diagnosis.levels, 1)
    }
    if diagnosis.hourglass:
        name += ": hourglass"
    return Row(
        name=name,
        values={"Gini if uniform": diagnosis.levels[1].uniform_gini} | ginis,
        ours=diagnosis.hourglass,
    )


def _curves(lengths: Array) -> dict[str, list[float]]:
    relative = lengths / np.maximum(lengths.mean(0), 1e-30)
    return {
        f"after level {number}": np.histogram(np.minimum(column, 3), BINS, (0, 3))[0].astype(float).tolist()
        for number, column in enumerate(relative.T[:4], 1)
    }


def synthetic_vectors(rng: np.random.Generator) -> dict[str, Array]:
    """Vectors even in a cube, and around twice as many modes as a level has codes, equal or with a long tail."""
    shape = (SYNTHETIC_ITEMS, 64)
    modes = rng.standard_normal((2 * SYNTHETIC_SIZE, 64), np.float32)
    tail = 1 / (10 + np.arange(len(modes)))

    def around(chances: Array | None) -> Array:
        return np.asarray(rng.choice(modes, shape[0], p=chances) + 0.3 * rng.standard_normal(shape, np.float32))

    return {
        "uniform": rng.random(shape, np.float32),
        "evenly clustered": around(None),
        "long-tailed": around(tail / tail.sum()),
    }


def crowding_sections(vectors: Array, sizes: list[int], seed: int) -> list[Section]:
    x = vectors[:: 1 + len(vectors) // MOST_ITEMS]
    rows = []
    for size in sorted({max(2, sizes[0] // 4), sizes[0], min(4 * sizes[0], max(sizes[0], len(x) // 8))}):
        rows += [_row(f"{levels} x {size}", _unbalanced(x, [size] * levels, seed)[0]) for levels in (2, 3, 4)]
    made = {
        name: _unbalanced(each, [SYNTHETIC_SIZE] * 3, seed)
        for name, each in synthetic_vectors(np.random.default_rng(seed)).items()
    }
    found = " ".join(
        f"On {name} vectors the hourglass {'was' if diagnosis.hourglass else 'could not be'} reproduced."
        for name, (diagnosis, _) in made.items()
    )
    lengths = {"your vectors": _unbalanced(x, sizes, seed)[1]} | {
        f"{name} vectors": each[1] for name, each in made.items()
    }
    return [
        Section(
            title="Levels and codebook sizes",
            text="Your vectors, with no balance. The rows of an hourglass are marked.",
            rows=rows,
            bars=["level 1 Gini", "level 2 Gini"],
        ),
        Section(
            title="Synthetic vectors",
            text=f"{SYNTHETIC_ITEMS:,} vectors, 3 x {SYNTHETIC_SIZE} codes, no balance. {found}",
            rows=[_row(name, each[0]) for name, each in made.items()],
        ),
        Section(
            title="Residuals",
            text="Items by the length of what a level leaves of them. Where most are short and a few long, the short "
            "ones share a few codes of the next level, and the long ones claim the rest.",
            curves={name: _curves(each) for name, each in lengths.items()},
            axis=("0", "3 times the mean, or more"),
        ),
    ]
