"""Seeded vectors with the traits that trouble k-means."""

import numpy as np


def mixture(rng, count, width, modes=2000, spread=0.6):
    """Overlapping modes of long-tailed popularity, with variance that decays across dimensions."""
    popularity = 1 / np.arange(1, modes + 1) ** 0.8
    centres = rng.standard_normal((modes, width), np.float32)
    x = centres[rng.choice(modes, count, p=popularity / popularity.sum())]
    x += spread * rng.standard_normal((count, width), np.float32)
    return x * (np.arange(1, width + 1, dtype=np.float32) ** -0.3)


def heavy_tails(rng, count, width):
    """The mixture with Student-t (3 degrees of freedom) lengths."""
    return mixture(rng, count, width) / np.sqrt(rng.chisquare(3, (count, 1)) / 3).astype(np.float32)


def duplicates(rng, count, width):
    """A tenth as many distinct rows, some repeated thousands of times."""
    distinct = mixture(rng, count // 10, width)
    popularity = 1 / np.arange(1, len(distinct) + 1) ** 0.7
    return distinct[rng.choice(len(distinct), count, p=popularity / popularity.sum())]


def gaussian(rng, count, width):
    return rng.standard_normal((count, width), np.float32)
