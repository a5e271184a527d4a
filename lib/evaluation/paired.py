"""Whether a challenger is no worse than a champion, from their scores on the same cases."""

from typing import Literal, NamedTuple

import numpy as np

from sidflow.lib.arrays import Array

ONE_SIDED_95 = 1.645
FEWEST_CASES = 50
RESAMPLES = 1000


class Comparison(NamedTuple):
    verdict: Literal["no worse", "worse", "not judged"]
    cases: int
    challenger: float
    champion: float
    margin: float  # of the difference, at 95% on one side


def margin(values: Array) -> float:
    """Half the width of the 95% bootstrap interval of the mean."""
    rng = np.random.default_rng(0)
    distinct, counts = np.unique(values, return_counts=True)  # ranking metrics take few values
    means = rng.multinomial(len(values), counts / len(values), RESAMPLES) @ distinct / len(values)
    return float(np.ptp(np.quantile(means, [0.025, 0.975])) / 2)


def compare(challenger: Array, champion: Array, tolerance: float) -> Comparison:
    """A paired non-inferiority test; `tolerance` is the share of the champion's score that may be lost.

    "no worse": a loss beyond the tolerance is ruled out. "worse": the measured loss is beyond it, and is not
    chance. Otherwise the cases are too few to tell.
    """
    cases = len(champion)
    if cases < FEWEST_CASES:
        return Comparison("not judged", cases, 0, 0, 0)
    gains, allowed = challenger - champion, tolerance * champion.mean()
    gain, margin = gains.mean(), ONE_SIDED_95 * gains.std(ddof=1) / np.sqrt(cases)
    figures = cases, float(challenger.mean()), float(champion.mean()), float(margin)
    if gain - margin >= -allowed:
        return Comparison("no worse", *figures)
    return Comparison("worse" if gain < -allowed and gain + margin < 0 else "not judged", *figures)
