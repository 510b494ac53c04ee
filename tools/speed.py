"""Time the scripts beside their peers, on the same settings, and print a Markdown table. Use an idle machine.

Contenders take turns, each in its own process on one core. A rate comes from the clock times in the process's own
TensorBoard log, after the warm-up, so that start-up and compiling are left out. Peers are timed only if named.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

ROOT = Path(__file__).resolve().parent.parent
COMMON = "--learning-rate 2.5e-4 --target-network-frequency 500 --buffer-size 10000"
EPSILON = "--start-e 0.05 --end-e 0.05"
OURS = "--eval-frequency 0 --eval-episodes 1 --no-anneal-lr --no-layer-norm --device cpu"  # no peer has LayerNorm
MLP = "--hidden-sizes 120 84"  # CleanRL's, which it has no flag for
# Each setting's flags, and its warm-up.
SETTINGS = {
    "batch 64, every step": ("--env-id CartPole-v1 --batch-size 64 --train-frequency 1 --total-timesteps 3000", 500),
    "batch 128, every 10": ("--env-id CartPole-v1 --batch-size 128 --train-frequency 10 --total-timesteps 13000", 500),
    "MinAtar": ("--env-id MinAtar/Asterix-v0 --batch-size 32 --train-frequency 4 --total-timesteps 2400", 300),
    "Atari": ("--env-id PongNoFrameskip-v4 --batch-size 32 --train-frequency 4 --total-timesteps 810", 380),
}
VARIANTS = ["double_dqn", "dueling_dqn", "nstep_dqn", "per_dqn", "per_dqn --prioritization rank", "noisy_dqn"]


def contests(options: argparse.Namespace) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """For each setting, the commands to compare, by name. The first is ours, and the others are measured against it."""

    def ours(line: str, flags: str) -> dict[str, list[str]]:
        script, *own = line.split()
        flags = flags.replace(EPSILON, "") if script == "noisy_dqn" else flags
        command = [sys.executable, str(ROOT / f"{script}.py"), *own, *f"{OURS} {flags}".split()]
        return {" ".join([f"{script}.py", *own]): command}

    def cleanrl(script: str, flags: str) -> dict[str, list[str]]:
        words = [word.replace("{}", script) for word in shlex.split(options.cleanrl or "")]
        return {f"CleanRL {script}.py": [*words, "--no-cuda", *flags.split()]} if words else {}

    def library(name: str, flags: str) -> dict[str, list[str]]:
        python = getattr(options, name)
        command = [os.path.abspath(python or ""), str(ROOT / "tools/speed_peers.py"), name, *flags.split()]
        return {name: command} if python else {}

    both = f"{MLP} {EPSILON}"
    for setting in list(SETTINGS)[:2]:
        peers = cleanrl("dqn", EPSILON) | library("stable_baselines3", both) | library("rejax", both)
        variants = {name: command for line in VARIANTS for name, command in ours(line, both).items()}
        yield setting, ours("dqn", both) | ours("dqn --compile", both) | peers | variants
        yield setting, ours("c51", both) | cleanrl("c51", f"{EPSILON} --n-atoms 51 --v-min 0 --v-max 100")
        yield setting, ours("rainbow", MLP) | library("tianshou", MLP)
    yield "MinAtar", ours("rainbow", "--hidden-sizes 128") | library("tianshou", "--hidden-sizes 128")
    yield "Atari", ours("dqn", EPSILON) | cleanrl("dqn_atari", EPSILON)
    yield "Atari", ours("rainbow", "") | cleanrl("rainbow_atari", "")


def steps_per_second(folder: Path, warm_up: int) -> float:
    ticks = sorted(
        (event.step, event.wall_time)
        for path in folder.rglob("events.out.tfevents.*")
        for event in EventFileLoader(str(path)).Load()
        if event.step > warm_up and any(value.tag in ("losses/q_values", "clock") for value in event.summary.value)
    )
    if len(ticks) < 2:
        sys.exit("error: the run logged losses/q_values fewer than twice after its warm-up")
    return (ticks[-1][0] - ticks[0][0]) / (ticks[-1][1] - ticks[0][1])


def with_setting(command: list[str], setting: str) -> list[str]:
    flags, warm_up = SETTINGS[setting]
    return [*command, *f"{COMMON} {flags} --learning-starts {warm_up}".split()]


def measure(command: list[str], setting: str) -> float:
    command = with_setting(command, setting)
    with tempfile.TemporaryDirectory() as folder:
        try:
            subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"error: {shlex.join(command)} failed:\n{getattr(error, 'stderr', error)}")
        return steps_per_second(Path(folder), warm_up=SETTINGS[setting][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cleanrl", metavar="COMMAND", help="runs CleanRL's script {}; give absolute paths")
    for name in ("stable-baselines3", "tianshou", "rejax"):
        parser.add_argument(f"--{name}", metavar="PYTHON", help=f"a Python that has {name} and tensorboard")
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 100), metavar="N", help="default: 3")
    parser.add_argument("--only", default="", help='contests whose heading holds this, such as "c51.py, batch 64"')
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    if sys.platform == "linux":  # JAX takes every core that it can see
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    chosen = [(key, rivals) for key, rivals in contests(options) if options.only in f"{next(iter(rivals))}, {key}"]
    if not chosen:
        parser.error(f"--only {options.only!r} matches no contest")

    print("| Contest | Contender | Steps per second | Range | Its time / the first's |\n|---|---|--:|--:|--:|")
    for setting, rivals in chosen:
        rounds = [{name: measure(command, setting) for name, command in rivals.items()} for _ in range(options.repeats)]
        rates, first = {name: [row[name] for row in rounds] for name in rivals}, next(iter(rivals))
        for name, values in rates.items():
            median, heading = statistics.median(values), f"{first}, {setting}" * (name == first)
            spread, ratio = f"{min(values):,.0f} to {max(values):,.0f}", statistics.median(rates[first]) / median
            print(f"| {heading} | {name} | {median:,.0f} | {spread} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
