"""The figures. Fourteen colours cannot all be told apart, so each method has its own labelled row or panel."""

import itertools
import math
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from . import stats
from .methods import Environment, Method
from .names import IDEAS, SCRIPTS, file_name
from .runs import COLLECTED, EVALUATION, PREDICTED, TRAINING

# Black, then colours from Paul Tol's schemes for colour-blind readers. Rainbow less an idea has that idea's colour.
PALETTE = ("#000000", "#0077BB", "#009988", "#EE7733", "#117733", "#AA4499", "#999933", "#CC3311")
SPARE_COLOURS = ("#332288", "#882255", "#33BBEE", "#CC6677", "#997700")
GREY = "#999999"
STYLE: Any = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 100,
}
Colours = dict[str, str]


def choose_colours(envs: list[Environment]) -> Colours:
    colours = dict(zip(SCRIPTS, PALETTE, strict=True))
    colours |= {f"rainbow_no_{idea}": colour for idea, colour in zip(IDEAS, PALETTE[1:-1], strict=True)}
    others = sorted({method.label for env in envs for method in env.methods} - set(colours))
    return colours | dict(zip(others, itertools.cycle(SPARE_COLOURS)))


def wrap(label: str) -> str:
    return textwrap.fill(label, 32, max_lines=2, placeholder="...")


def panels(title: str, ylabel: str, methods: list[Method]) -> tuple[Figure, list[Axes]]:
    """A titled panel for each method. Margins are set in inches: a layout engine would double the drawing time."""
    columns = min(len(methods), 4)
    rows = math.ceil(len(methods) / columns)
    width, height = max(1 + 2.4 * columns, 7.5), max(1.3 + 2 * rows, 4)
    figure = Figure((width, height))
    margins = {"left": 0.85 / width, "right": 1 - 0.2 / width, "top": 1 - 1 / height, "bottom": 0.55 / height}
    grid = figure.add_gridspec(rows, columns, wspace=0.12, hspace=0.42, **margins)
    figure.suptitle(title, y=1 - 0.1 / height, fontweight="bold")
    figure.supxlabel("environment steps", y=0.08 / height, fontsize=9)
    figure.supylabel(ylabel, x=0.08 / width, fontsize=9)
    axes = [figure.add_subplot(grid[index]) for index in range(len(methods))]
    for index, (ax, method) in enumerate(zip(axes, methods, strict=True)):
        ax.set_title(wrap(method.label), y=1)
        ax.xaxis.set(major_locator=MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]), major_formatter=EngFormatter(sep=""))
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        ax.tick_params(labelleft=index % columns == 0)
    return figure, axes


def finish_panels(figure: Figure, axes: list[Axes]) -> Figure:
    """Give the panels one scale and one legend, whose lines show a style and not a method's colour."""
    xs, ys = np.array([ax.get_xlim() for ax in axes]), np.array([ax.get_ylim() for ax in axes])
    for ax in axes:
        ax.set(xlim=(0, xs.max()), ylim=(ys.min(), ys.max()))
    lines = {line.get_label(): line for ax in axes for line in ax.get_legend_handles_labels()[0]}
    anchor = (0.5, 1 - 0.28 / figure.get_figheight())
    legend = figure.legend(handles=list(lines.values()), loc="upper center", bbox_to_anchor=anchor, ncols=4)
    for line in legend.get_lines():
        if line.get_color() != GREY:
            line.set_color("black")
    return figure


def draw_curve(ax: Axes, method: Method, tag: str, colour: str, label: str, band: bool = True, **style: Any) -> None:
    steps, values = method.curve(tag)
    if not len(steps):
        return
    ax.plot(steps, stats.iqm(values), color=colour, label=label, marker="o" if len(steps) == 1 else "", **style)
    if band:
        _, low, high = stats.estimate(stats.iqm, [values], resamples=1000)
        ax.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)


def learning_curves(env: Environment, colours: Colours) -> Figure:
    figure, axes = panels(f"{env.name}: learning curves", "return (interquartile mean)", env.methods)
    reference = env.against_dqn[0].reference if env.against_dqn else None
    for ax, method in zip(axes, env.methods, strict=True):
        draw_curve(ax, method, EVALUATION, colours[method.label], "evaluation, 95% interval", linewidth=1.8, zorder=3)
        draw_curve(ax, method, TRAINING, colours[method.label], "training", band=False, linestyle=":", linewidth=1.2)
        if reference and method is not reference:
            draw_curve(ax, reference, EVALUATION, GREY, f"evaluation of {wrap(reference.label)}", False, linewidth=1)
        if env.threshold is not None:
            ax.axhline(env.threshold, color=GREY, linestyle="--", linewidth=0.8, label="solved")
    return finish_panels(figure, axes)


def overestimation(env: Environment, colours: Colours) -> Figure:
    methods = env.scalar_baselines
    figure, axes = panels(f"{env.name}: overestimation", "value of the first state", methods)
    for ax, method in zip(axes, methods, strict=True):
        draw_curve(ax, method, PREDICTED, colours[method.label], "predicted (max Q)", linewidth=1.8)
        draw_curve(ax, method, COLLECTED, colours[method.label], "collected (discounted)", linestyle=":")
        gamma = method.settings.get("gamma", 1)
        if env.name.startswith("CartPole-") and not method.settings.get("env_kwargs") and gamma < 1:
            ceiling = 1 / (1 - gamma)
            ax.axhline(ceiling, color=GREY, linestyle="--", linewidth=1, label=f"ceiling of {ceiling:.4g}")
    # A diverged prediction would flatten everything else.
    real = max(1, *(np.abs(method.curve(COLLECTED)[1]).max(initial=0) for method in methods))
    if max(np.abs(ax.get_ylim()).max() for ax in axes) > 10 * real:
        linear = 10 ** math.ceil(math.log10(real))
        figure.supylabel(f"value (logarithmic beyond {linear})", x=0.01, fontsize=9)
        for ax in axes:
            ax.set_yscale("symlog", linthresh=linear, linscale=2)
            ax.yaxis.set_major_formatter(EngFormatter(sep=""))
            ax.autoscale(axis="y")
    return finish_panels(figure, axes)


def intervals(title: str, xlabel: str, estimates: dict[str, stats.Estimate], colours: Colours) -> tuple[Figure, Axes]:
    """A row for each method, with its estimate as a diamond on its interval."""
    height = 1.1 + 0.36 * len(estimates)
    figure = Figure((8, height))
    labels = [wrap(label) for label in estimates]
    left = 0.35 + 0.075 * max(len(line) for label in labels for line in label.splitlines() or [""])
    ax = figure.add_axes((left / 8, 0.55 / height, (7.75 - left) / 8, 1 - 0.95 / height))
    for row, (label, (value, low, high)) in enumerate(estimates.items()):
        ax.plot([low, high], [row, row], color=colours[label], linewidth=2)
        ax.plot(value, row, "D", color=colours[label], markerfacecolor="white", markeredgewidth=1.5, zorder=3)
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel=xlabel, ylim=(len(labels) - 0.35, -0.35))
    for row in range(0, len(labels), 2):
        ax.axhspan(row - 0.35, row + 0.65, color="#F3F3F3", linewidth=0, zorder=0)
    figure.suptitle(title, y=1 - 0.1 / height, fontweight="bold")
    return figure, ax


def final_scores(env: Environment, colours: Colours) -> Figure:
    xlabel = "final return: a dot for each seed, under the interquartile mean and its 95% interval"
    figure, ax = intervals(f"{env.name}: final scores", xlabel, {m.label: m.iqm for m in env.methods}, colours)
    for row, method in enumerate(env.methods):
        offsets = np.linspace(0.2, 0.55, len(method.runs))  # so that tied seeds do not hide each other
        ax.scatter(method.scores, row + offsets, s=11, color=colours[method.label], alpha=0.6, linewidths=0)
    if env.threshold is not None:
        ax.axvline(env.threshold, color=GREY, linestyle="--", linewidth=0.8)
        ax.text(env.threshold, -0.35, "solved", color="#666666", ha="center", va="bottom")
    return figure


def ablation(env: Environment, colours: Colours) -> Figure:
    changes = {
        c.method.label: stats.estimate(stats.iqm_difference, [c.method.scores, c.reference.scores])
        for c in env.ablation
    }
    xlabel = "change from Rainbow in final return (interquartile mean, 95% interval)"
    figure, ax = intervals(f"{env.name}: Rainbow less each idea", xlabel, changes, colours)
    ax.axvline(0, color=GREY, linewidth=1)
    return figure


def draw_env(env: Environment, colours: Colours) -> Iterator[tuple[str, Figure]]:
    yield "scores", final_scores(env, colours)
    if any(run.curves[EVALUATION] for method in env.methods for run in method.runs):
        yield "curves", learning_curves(env, colours)
    if env.ablation:
        yield "ablation", ablation(env, colours)
    if any(run.curves[PREDICTED] for method in env.scalar_baselines for run in method.runs):
        yield "overestimation", overestimation(env, colours)


def save_figures(envs: list[Environment], overall: dict[str, stats.Estimate], out: Path) -> dict[tuple[str, str], str]:
    """Returns each figure's path within out, by environment and kind."""
    colours = choose_colours(envs)
    paths: dict[tuple[str, str], str] = {}

    def save(env: str, kind: str, figure: Figure) -> None:
        path = f"figures/{file_name(env)[:100]}_{kind}.png"
        if path in paths.values():  # two names that differ only in what a file name cannot hold
            path = path.replace(".png", f"_{len(paths)}.png")
        (out / path).parent.mkdir(exist_ok=True)
        figure.savefig(out / path)
        paths[env, kind] = path

    with mpl.rc_context(STYLE):
        if overall:
            xlabel = "normalised final return (interquartile mean, 95% interval)"
            save("all", "aggregate", intervals("All environments", xlabel, overall, colours)[0])
        for env in envs:
            for kind, figure in draw_env(env, colours):
                save(env.name, kind, figure)
    return paths
