"""Groups finished runs into methods, and compares the methods."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from . import stats
from .names import IDEAS, SCRIPTS
from .runs import FINISHED, Run, list_settings

# Mean return of uniformly random actions over 200 episodes or more, rounded.
RANDOM_RETURNS = {"CartPole-v1": 22, "Acrobot-v1": -497, "MountainCar-v0": -200, "LunarLander-v3": -182}


@dataclass(eq=False)
class Method:
    """The seeds of one name with one set of settings on one environment."""

    label: str
    runs: list[Run]

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    @property
    def dropped(self) -> list[str] | None:
        """The ideas switched off, for a run of rainbow.py."""
        return [idea for idea in IDEAS if not self.settings.get(idea)] if self.settings["script"] == "rainbow" else None

    @property
    def scores(self) -> np.ndarray:
        return self.values("eval_return")

    @cached_property
    def iqm(self) -> stats.Estimate:
        return stats.estimate(stats.iqm, [self.scores])

    def values(self, key: str) -> np.ndarray:
        return np.array([run.results[key] for run in self.runs if key in run.results])

    def curve(self, tag: str) -> tuple[np.ndarray, np.ndarray]:
        """Steps, and each seed's value at them: (steps, seeds)."""
        curves = [np.array(run.curves[tag]).T for run in self.runs if run.curves[tag]]
        if not curves:
            return np.empty(0), np.empty((0, 1))
        steps = np.unique(np.concatenate([at for at, _ in curves]))
        return steps, np.stack([np.interp(steps, at, values) for at, values in curves], axis=1)


@dataclass
class Comparison:
    method: Method
    reference: Method
    improvement: stats.Estimate
    p_value: float  # compare() adjusts it for the number of comparisons

    @property
    def verdict(self) -> str:
        if self.p_value > stats.ALPHA:
            return "no clear difference"
        return "better" if self.improvement.value > 0.5 else "worse"


@dataclass
class Environment:
    name: str
    methods: list[Method]
    against_dqn: list[Comparison]
    ablation: list[Comparison]

    @property
    def threshold(self) -> float | None:
        return self.methods[0].runs[0].threshold

    @property
    def scalar_baselines(self) -> list[Method]:
        """The methods whose overestimation is drawn."""
        return [method for method in self.methods if method.settings["script"] in ("dqn", "double_dqn")]

    @property
    def scale(self) -> tuple[float, float]:
        """The returns that normalise to 0 and 1."""
        if self.name in RANDOM_RETURNS and self.threshold is not None:
            return RANDOM_RETURNS[self.name], self.threshold
        scores = np.concatenate([method.scores for method in self.methods])
        return scores.min(), scores.max()


def group(runs: list[Run]) -> list[Method]:
    """One environment's methods. Where a name covers several settings, each label says which."""
    names: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        names[run.name][json.dumps(run.settings, sort_keys=True)].append(run)
    methods = []
    for name, variants in names.items():
        settings = [seeds[0].settings for seeds in variants.values()]
        keys = {key for one in settings for key in one if any(key not in s or s[key] != one[key] for s in settings)}
        for own, seeds in zip(settings, variants.values(), strict=True):
            detail = list_settings({key: own[key] for key in keys if key in own})
            methods.append(Method(f"{name} ({detail})" if detail else name, seeds))
    return sorted(methods, key=table_order)


def table_order(method: Method) -> tuple[int, list[int], bool, str]:
    script, dropped = method.settings["script"], method.dropped or []
    return (
        SCRIPTS.index(script) if script in SCRIPTS else len(SCRIPTS),
        [len(dropped), *map(IDEAS.index, dropped)],
        method.runs[0].name != script,
        method.label,
    )


def against(script: str, candidates: list[Method], methods: list[Method]) -> list[Comparison]:
    """Each method against the candidate that has the script's own name, or else the most seeds."""
    if not candidates:
        return []
    reference = max(candidates, key=lambda method: (method.runs[0].name == script, len(method.runs)))
    pairs = {method: [method.scores, reference.scores] for method in methods if method is not reference}
    return [
        Comparison(method, reference, stats.estimate(stats.improvement, scores), stats.p_value(*scores))
        for method, scores in pairs.items()
    ]


def all_comparisons(envs: Sequence[Environment]) -> list[Comparison]:
    return [comparison for env in envs for comparison in env.against_dqn + env.ablation]


def compare(runs: list[Run]) -> list[Environment]:
    finished = [run for run in runs if run.status == FINISHED]
    envs = []
    for name in sorted({run.env for run in finished}):
        methods = group([run for run in finished if run.env == name])
        dqns = [method for method in methods if method.settings["script"] == "dqn"]
        rainbows = [method for method in methods if method.dropped == []]
        ablated = [method for method in methods if len(method.dropped or []) == 1]
        envs.append(Environment(name, methods, against("dqn", dqns, methods), against("rainbow", rainbows, ablated)))
    if comparisons := all_comparisons(envs):
        for comparison, adjusted in zip(comparisons, stats.holm([c.p_value for c in comparisons]), strict=True):
            comparison.p_value = adjusted
    return envs


def aggregate(envs: list[Environment]) -> dict[str, stats.Estimate]:
    """The interquartile mean of normalised scores, for each method that has runs on every environment."""
    envs = [env for env in envs if env.scale[0] < env.scale[1]]
    normalised = defaultdict(list)
    for env in envs:
        zero, one = env.scale
        for method in env.methods:
            normalised[method.label].append((method.scores - zero) / (one - zero))
    return {
        label: stats.estimate(stats.balanced_iqm, samples)
        for label, samples in normalised.items()
        if len(samples) == len(envs) > 1
    }
