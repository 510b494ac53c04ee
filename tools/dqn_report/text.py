"""Writes report.md and runs.csv."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from . import stats
from .methods import Comparison, Environment, Method, all_comparisons
from .names import IDEAS
from .runs import FINISHED, RESULTS, Run, list_settings

Figures = dict[tuple[str, str], str]

LEGEND = """\
## How to read this

- A seed's score is the mean return of fresh greedy episodes, played by the network as training left it.
- IQM is the interquartile mean: the mean of the middle half of the seeds. Brackets hold 95% bootstrap intervals.
- Training return is the mean over episodes that ended in the last tenth of training, exploration included.
- Steps and seconds to solve are medians over all seeds, to the first evaluation that reached the threshold. They are
  "not reached" if half the seeds or more never did. An agent can fall back afterwards: Solved counts final scores.
- P(improvement) is the chance that a seed of the method beats a seed of the reference; a tie counts as half.
- A verdict needs p at or below 0.05, from a Mann-Whitney test with Holm's correction for every comparison in this
  report. The intervals are not corrected. "No clear difference" does not show that two methods are equal."""


def escape(text: str) -> str:
    """The text as Markdown that shows it unchanged. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<!\w)_+|_+(?!\w)", lambda m: "\\" + "\\".join(m[0]), " ".join(text.split()))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def number(value: float, digits: int | None = None) -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:,.{(2 if abs(value) < 10 else 1) if digits is None else digits}f}"


def interval(estimate: stats.Estimate) -> str:
    bounds = "too few seeds" if math.isnan(estimate.low) else f"{number(estimate.low)}, {number(estimate.high)}"
    return f"{number(estimate.value)} [{bounds}]"


def median_to_solve(values: np.ndarray, digits: int) -> str:
    """Seeds that never solved the task count as infinitely slow, so a method gains nothing by failing."""
    median = np.median(values) if len(values) else math.nan
    return "not reached" if math.isinf(median) else number(median, digits)


def score_row(method: Method) -> list[str]:
    scores, solved, training = method.scores, method.values("solved"), method.values("last_training_return")
    return [
        escape(method.label),
        str(len(scores)),
        number(scores.mean()) + (f" ± {number(scores.std(ddof=1))}" if len(scores) > 1 else ""),
        interval(method.iqm),
        f"{solved.sum()}/{len(solved)}" if len(solved) else "n/a",
        number(training.mean()) if len(training) else "n/a",
        median_to_solve(method.values("steps_to_solve"), 0),
        median_to_solve(method.values("seconds_to_solve"), 1),
    ]


def comparison_blocks(comparisons: list[Comparison]) -> Iterator[str]:
    rows = [[escape(c.method.label), interval(c.improvement), f"{c.p_value:.2g}", c.verdict] for c in comparisons]
    reference = comparisons[0].reference
    yield table(["Method", f"P(improvement) over {escape(reference.label)}", "Corrected p", "Verdict"], rows)
    notes = []
    for method in (comparison.method for comparison in comparisons):
        shared = (method.settings.keys() & reference.settings.keys()) - {"script", *IDEAS}
        if changed := {key: method.settings[key] for key in shared if method.settings[key] != reference.settings[key]}:
            notes.append(f"- {escape(method.label)}: {escape(list_settings(changed))}")
    if notes:
        yield f"Settings that differ from those of {escape(reference.label)}:"
        yield "\n".join(notes)


def env_blocks(env: Environment, figures: Figures) -> Iterator[str]:
    def images(*kinds: str) -> list[str]:
        return [f"![{kind}]({figures[env.name, kind]})" for kind in kinds if (env.name, kind) in figures]

    yield f"## {escape(env.name)}"
    yield "No solved threshold is known." if env.threshold is None else f"Solved means {env.threshold:g} or more."
    header = ["Method", "Seeds", "Mean ± SD", "IQM", "Solved", "Training return", "Steps to solve", "Seconds to solve"]
    yield table(header, [score_row(method) for method in env.methods])
    yield from images("scores", "curves")
    yield "### Against DQN"
    if env.against_dqn:
        yield from comparison_blocks(env.against_dqn)
    else:
        yield "This needs finished runs of dqn.py and of another method."
    if env.ablation:
        yield "### Rainbow less each idea"
        yield from comparison_blocks(env.ablation)
        yield from images("ablation")
    if env.scalar_baselines:
        yield "### Overestimation"
        yield (
            "The value that the network predicts for an episode's first state, and the discounted return that its "
            "policy collects from there: interquartile means, at the end of training in the table. No correction is "
            "made for a time limit, which ends the collecting but not the prediction: with gamma 0.99, a perfect "
            "CartPole agent rightly predicts 100 and collects 99.3."
        )
        rows = []
        for method in env.scalar_baselines:
            predicted, collected = method.values("start_q"), method.values("start_discounted_return")
            estimates = [stats.estimate(stats.iqm, [x]) for x in (predicted, collected, predicted - collected)]
            rows.append([escape(method.label), *map(interval, estimates)])
        yield table(["Method", "Predicted", "Collected", "Predicted less collected"], rows)
        yield from images("overestimation")


def aggregate_blocks(envs: list[Environment], overall: dict[str, stats.Estimate], figures: Figures) -> Iterator[str]:
    yield "## All environments"
    yield (
        "Scores are scaled so that a random policy is 0 and solved is 1; where those are not known, the worst and the "
        "best run here are. Each environment weighs the same, and one whose runs all tie on that scale is left out."
    )
    yield table(["Environment", "0 is", "1 is"], [[escape(env.name), *map(number, env.scale)] for env in envs])
    if overall:
        yield table(["Method", "Normalised IQM"], [[escape(label), interval(e)] for label, e in overall.items()])
        yield f"![aggregate]({figures['all', 'aggregate']})"
    if missing := sorted({method.label for env in envs for method in env.methods} - set(overall)):
        yield f"Not aggregated, for want of runs on every environment (two at least): {escape(', '.join(missing))}."


def summary(runs: list[Run], envs: list[Environment]) -> list[str]:
    """What a reader must know before the numbers, as plain sentences."""
    counted = sum(run.status == FINISHED for run in runs)
    lines = [
        f"{counted} of {len(runs)} runs are counted." if counted else f"None of the {len(runs)} runs has finished."
    ]
    methods = [method for env in envs for method in env.methods]
    fewest = min((len(method.runs) for method in methods), default=math.inf)
    if fewest < stats.ENOUGH_SEEDS:
        lines.append(
            f"Too few seeds: as few as {fewest} for a method. Intervals are too narrow below {stats.ENOUGH_SEEDS} "
            f"seeds, and are not given below {stats.FEWEST_SEEDS}."
        )
    comparisons = len(all_comparisons(envs))
    if comparisons and fewest < (needed := stats.seeds_for_a_verdict(comparisons)):
        lines.append(f"Comparisons made: {comparisons}. A verdict among that many needs {needed} seeds or more.")
    if split := sorted({method.runs[0].name for method in methods if method.label != method.runs[0].name}):
        lines.append(f"Runs that share a name but not their settings are kept apart: {', '.join(split)}.")
    return lines


def markdown(runs: list[Run], envs: list[Environment], overall: dict[str, stats.Estimate], figures: Figures) -> str:
    blocks = ["# Benchmark report", *map(escape, summary(runs, envs))]
    if left_out := [[escape(run.folder), escape(run.status)] for run in runs if run.status != FINISHED]:
        blocks += ["## Runs left out", "No number below includes these.", table(["Run", "Why"], left_out)]
    if len(envs) > 1:
        blocks += aggregate_blocks(envs, overall, figures)
    for env in envs:
        blocks += env_blocks(env, figures)
    return "\n\n".join([*blocks, LEGEND] if envs else blocks) + "\n"


def write_csv(path: Path, runs: list[Run], envs: list[Environment]) -> None:
    labels = {run.folder: method.label for env in envs for method in env.methods for run in method.runs}
    results = [*RESULTS, "last_training_return", "solved", "steps_to_solve", "seconds_to_solve"]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["folder", "env", "method", "seed", "status", *results])
        for run in runs:
            values = [f"{run.results[key]:.10g}" if key in run.results else "" for key in results]
            writer.writerow([run.folder, run.env, labels.get(run.folder, run.name), run.seed, run.status, *values])
