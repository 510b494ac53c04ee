"""Finds the runs under a folder, and says why any of them cannot be counted."""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from .events import Points, read_scalars
from .names import JOB_FILE, LOG_FILE, MACHINE_SETTINGS, RUN_IDENTITY

TRAINING = "charts/episodic_return"
EVALUATION = "eval/episodic_return"
PREDICTED = "eval/start_q"
COLLECTED = "eval/start_discounted_return"
SECONDS = "eval/seconds"

RESULTS = ("eval_return", "start_q", "start_discounted_return", "steps", "steps_per_second", "seconds")
NOT_SETTINGS = (*RUN_IDENTITY, *MACHINE_SETTINGS, "format_version", "versions")
FINISHED = "finished"
REPEAT = "same settings and seed as"
TRAINING_BINS = 25


@dataclass
class Run:
    folder: str  # relative to the folder reported on
    status: str = FINISHED  # or why the run is left out
    env: str = ""
    name: str = ""
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    threshold: float | None = None  # the return that counts as solved
    results: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Points] = field(default_factory=dict)


def describe_env(config: dict[str, Any]) -> tuple[str, float | None]:
    """The task's name and Gymnasium's solved threshold, which holds only for the task as registered."""
    spec = gym.registry.get(config["env_id"])
    changes = dict(config.get("env_kwargs") or {})
    limit = config.get("max_episode_steps")
    if limit and spec and spec.max_episode_steps not in (None, limit):
        changes["max_episode_steps"] = limit
    if changes:
        return f"{config['env_id']} ({list_settings(changes)})", None
    return config["env_id"], spec.reward_threshold if spec else None


def list_settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(settings.items()))


def read_json(path: Path) -> dict[str, Any]:
    """The file's content; nothing if it is absent or was never written to."""
    try:
        return dict(json.loads(path.read_bytes() or "{}")) if path.exists() else {}
    except ValueError, TypeError:
        raise ValueError(f"{path.name} is damaged") from None


def why_unfinished(folder: Path, exit_status: int | None) -> str:
    log = folder / LOG_FILE
    if not exit_status:
        started = log.exists() or (folder / "config.json").exists()
        return "unfinished: interrupted or still running" if started else "not started"
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    errors = [line for line in lines if re.search(r"^\S*error:|^│ (error|unrecognized)", line, re.IGNORECASE)]
    cause = f"killed by signal {-exit_status}" if exit_status < 0 else f"exit status {exit_status}"
    return f"failed ({cause}), see {LOG_FILE}" + (f": {errors[-1].strip('│ ')[:200]}" if errors else "")


def bin_means(points: Points, steps: float) -> Points:
    """Episodes end at other steps in every run; their means over equal spans of steps can be compared."""
    if not points:
        return []
    at, values = np.array(points).T
    bins = np.ceil(at * TRAINING_BINS / steps)
    return [(round(b * steps / TRAINING_BINS), values[bins == b].mean()) for b in np.unique(bins)]


def add_results(run: Run, folder: Path, result: dict[str, Any]) -> None:
    results = {key: float(result[key]) for key in RESULTS}
    if not math.isfinite(results["eval_return"]) or not results["steps"] > 0:
        raise ValueError(f"result.json has eval_return {result['eval_return']} after {result['steps']} steps")
    run.results = results
    run.curves = read_scalars(folder, (TRAINING, EVALUATION, PREDICTED, COLLECTED, SECONDS))
    if last := [value for step, value in run.curves[TRAINING] if step > 0.9 * results["steps"]]:
        results["last_training_return"] = float(np.mean(last))
    run.curves[TRAINING] = bin_means(run.curves[TRAINING], results["steps"])
    if run.threshold is not None:
        results["solved"] = results["eval_return"] >= run.threshold
        if run.curves[EVALUATION]:
            enough = float(np.float32(run.threshold))  # as TensorBoard stores it: 0.7 comes back a little less
            step = next((step for step, value in run.curves[EVALUATION] if value >= enough), None)
            results["steps_to_solve"] = math.inf if step is None else step
            results["seconds_to_solve"] = math.inf if step is None else dict(run.curves[SECONDS]).get(step, math.nan)


def read_run(folder: Path, root: Path) -> Run:
    run = Run(str(folder.relative_to(root)))
    try:
        job, config = read_json(folder / JOB_FILE), read_json(folder / "config.json")
        if config and config["format_version"] != 1:
            raise ValueError(f"config.json has format_version {config['format_version']}, and this report reads 1")
        if known := config or job:
            run.env, run.threshold = describe_env(known)
            run.name, run.seed = str(known["exp_name"]), int(known["seed"])
        if result := read_json(folder / "result.json"):
            run.settings = {"script": config["script"]} | {k: v for k, v in config.items() if k not in NOT_SETTINGS}
            add_results(run, folder, result)
        else:
            run.status = why_unfinished(folder, job.get("exit_status"))
    except KeyError as error:
        run.status = f"unreadable: {error} is missing from config.json or result.json"
    except (OSError, ValueError, TypeError) as error:
        run.status = f"unreadable: {error}"
    return run


def read_runs(root: Path) -> list[Run]:
    folders = {path.parent for name in ("config.json", "result.json", JOB_FILE) for path in root.rglob(name)}
    runs = [read_run(folder, root) for folder in sorted(folders)]
    first: dict[str, Run] = {}
    for run in runs:
        # A repeated seed repeats its result, and counting it twice would narrow every interval.
        key = json.dumps([run.name, run.seed, run.settings], sort_keys=True)
        if run.status == FINISHED and first.setdefault(key, run) is not run:
            run.status = f"{REPEAT} {first[key].folder}"
    return runs
