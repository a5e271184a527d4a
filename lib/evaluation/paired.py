"""Two models' scores on the same cases, and the noise in such figures."""

from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array

FEWEST_CASES = 50
RESAMPLES = 1000
TWO_SIDED_95 = 1.96


class Comparison(NamedTuple):
    cases: int
    own: float  # mean scores
    rival: float
    error: float  # the standard error of their difference

    @property
    def gain(self) -> float:
        return self.own - self.rival


def margin(values: Array) -> float:
    """Half the width of the 95% bootstrap interval of the mean."""
    rng = np.random.default_rng(0)
    distinct, counts = np.unique(values, return_counts=True)  # ranking metrics take few values
    means = rng.multinomial(len(values), counts / len(values), RESAMPLES) @ distinct / len(values)
    return float(np.ptp(np.quantile(means, [0.025, 0.975])) / 2)


def standard_error(values: Array, groups: Array) -> float:
    """Of the mean of (cases,) values, where the cases of one group, such as a user, may rise and fall together."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    if len(sums) < 2:  # one user tells nothing of the next
        return 1.0
    return float(np.sqrt((sums**2).sum() * len(sums) / (len(sums) - 1)) / len(values))


def compare(own: Array, rival: Array, groups: Array) -> Comparison:
    """From (cases,) scores, and each case's group."""
    if not len(own):
        return Comparison(0, 0, 0, 0)
    return Comparison(len(own), float(own.mean()), float(rival.mean()), standard_error(own - rival, groups))
