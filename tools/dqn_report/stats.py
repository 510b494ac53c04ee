"""Estimates, intervals and tests. Each is seeded, so the same runs always give the same report."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05
FEWEST_SEEDS = 3  # below this there is no interval
ENOUGH_SEEDS = 10  # below this a bootstrap interval is too narrow
LARGEST_EXACT_TEST = 50  # seeds of both methods together


class Estimate(NamedTuple):
    """A value and its 95% interval (NaN with too few seeds): numbers, or arrays along a curve."""

    value: Any
    low: Any
    high: Any


def estimate(statistic: Callable[..., Any], samples: Sequence[np.ndarray], resamples: int = 5000) -> Estimate:
    """A percentile bootstrap that resamples each sample's seeds (its last axis) on their own."""
    value = statistic(*samples)
    if min(sample.shape[-1] for sample in samples) < FEWEST_SEEDS:
        return Estimate(value, value * np.nan, value * np.nan)
    rng = np.random.default_rng(0)
    draws = [s[..., rng.integers(s.shape[-1], size=(resamples, s.shape[-1]))] for s in samples]
    return Estimate(value, *np.quantile(statistic(*draws), [ALPHA / 2, 1 - ALPHA / 2], axis=-1))


def iqm(x: np.ndarray) -> Any:
    """The mean of the middle half."""
    return stats.trim_mean(x, 0.25, axis=-1)


def balanced_iqm(*samples: np.ndarray) -> Any:
    """The mean of the middle half of several samples together, each weighing the same whatever its size."""
    values = np.concatenate(samples, axis=-1)
    weights = np.concatenate([np.full(s.shape[-1], 1 / s.shape[-1] / len(samples)) for s in samples])
    edges = weights[values.argsort()].cumsum(axis=-1).clip(0.25, 0.75)
    return 2 * (np.sort(values) * np.diff(edges, prepend=0.25)).sum(axis=-1)


def iqm_difference(x: np.ndarray, y: np.ndarray) -> Any:
    return iqm(x) - iqm(y)


def improvement(x: np.ndarray, y: np.ndarray) -> Any:
    """P(a seed of x beats a seed of y), with a tie as half."""
    n, m = x.shape[-1], y.shape[-1]
    ranks = stats.rankdata(np.concatenate([x, y], axis=-1), axis=-1)
    return (ranks[..., :n].sum(axis=-1) - n * (n + 1) / 2) / (n * m)


def p_value(x: np.ndarray, y: np.ndarray) -> float:
    """The two-sided Mann-Whitney test. SciPy's exact form ignores ties, and on CartPole most seeds tie at 500."""
    if len(x) + len(y) > LARGEST_EXACT_TEST:
        return float(np.nan_to_num(stats.mannwhitneyu(x, y, method="asymptotic").pvalue, nan=1.0))
    ranks = (2 * stats.rankdata(np.concatenate([x, y]))).astype(int)  # doubled, since a tie can give a half
    ways = np.zeros((len(x) + 1, ranks.sum() + 1))  # ways[k, s]: the sets of k seeds whose ranks add up to s
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    observed, sums = ranks[: len(x)].sum(), ways[-1]
    return min(1.0, 2 * min(sums[: observed + 1].sum(), sums[observed:].sum()) / sums.sum())


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjusted so that the chance of any false verdict among all of them is at most ALPHA."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def seeds_for_a_verdict(comparisons: int) -> int:
    """With fewer seeds than this, even a method whose every seed wins is no clear difference."""
    seeds = 1
    while comparisons * 2 / math.comb(2 * seeds, seeds) > ALPHA:
        seeds += 1
    return seeds
