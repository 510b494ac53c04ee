"""Time the scripts beside their peers, on the same settings, and print a Markdown table. Use an idle machine.

Each contender trains in its own process, on one core. Once all have warmed up, they take turns of a tenth of a second,
so that a machine whose speed drifts slows them all alike. Rates come from their own TensorBoard logs. Peers are timed
only if named.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

ROOT = Path(__file__).resolve().parent.parent
COMMON = "--learning-rate 2.5e-4 --target-network-frequency 500 --buffer-size 10000 --total-timesteps 10000000"
EPSILON = "--start-e 0.05 --end-e 0.05"
OURS = "--eval-frequency 0 --checkpoint-seconds 1e9 --no-anneal-lr --no-layer-norm"  # as the peers are
MLP = "--hidden-sizes 120 84"  # CleanRL's, which it has no flag for
# Each setting's flags, and its warm-up.
SETTINGS = {
    "batch 64, every step": ("--env-id CartPole-v1 --batch-size 64 --train-frequency 1", 500),
    "batch 128, every 10": ("--env-id CartPole-v1 --batch-size 128 --train-frequency 10", 500),
    "MinAtar": ("--env-id MinAtar/Asterix-v0 --batch-size 32 --train-frequency 4", 300),
    "Atari": ("--env-id PongNoFrameskip-v4 --batch-size 32 --train-frequency 4", 380),
}
TURN, TURNS = 0.1, 30  # seconds in a turn, and the fewest turns in a repeat
VARIANTS = ["double_dqn", "dueling_dqn", "nstep_dqn", "per_dqn", "per_dqn --prioritization rank", "noisy_dqn"]


def contests(options: argparse.Namespace) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """For each setting, the commands to compare, by name. The first is ours, and the others are measured against it."""
    device, cuda = ("cuda", "--cuda") if options.cuda else ("cpu", "--no-cuda")

    def ours(line: str, flags: str) -> dict[str, list[str]]:
        script, *own = line.split()
        flags = flags.replace(EPSILON, "") if script == "noisy_dqn" else flags
        command = [sys.executable, str(ROOT / f"{script}.py"), *own, *f"{OURS} --device {device} {flags}".split()]
        return {" ".join([f"{script}.py", *own]): command}

    def cleanrl(script: str, flags: str) -> dict[str, list[str]]:
        words = [word.replace("{}", script) for word in shlex.split(options.cleanrl or "")]
        return {f"CleanRL {script}.py": [*words, cuda, *flags.split()]} if words else {}

    def library(name: str, flags: str) -> dict[str, list[str]]:
        python = getattr(options, name)
        command = [os.path.abspath(python or ""), str(ROOT / "tools/speed_peers.py"), name, *flags.split()]
        return {name: command} if python else {}

    for script, flags in [("dqn", EPSILON), ("rainbow", "")]:
        compiled = ours(f"{script} --compile", flags) if options.cuda else {}
        yield "Atari", ours(script, flags) | compiled | cleanrl(f"{script}_atari", flags)
    if options.cuda:
        return
    yield "MinAtar", ours("rainbow", "--hidden-sizes 128") | library("tianshou", "--hidden-sizes 128")
    both = f"{MLP} {EPSILON}"
    for setting in list(SETTINGS)[:2]:
        peers = cleanrl("dqn", EPSILON) | library("stable_baselines3", both) | library("rejax", both)
        variants = {name: command for line in VARIANTS for name, command in ours(line, both).items()}
        yield setting, ours("dqn", both) | ours("dqn --compile", both) | peers | variants
        yield setting, ours("c51", both) | cleanrl("c51", f"{EPSILON} --n-atoms 51 --v-min 0 --v-max 100")
        yield setting, ours("rainbow", MLP) | library("tianshou", MLP)


def with_setting(command: list[str], setting: str) -> list[str]:
    flags, warm_up = SETTINGS[setting]
    return [*command, *f"{COMMON} {flags} --learning-starts {warm_up}".split()]


def progress(folder: Path, turns: list[tuple[float, float]]) -> tuple[int, float]:
    """The last step that a run has logged, and how many seconds of its turns had passed by then."""
    ticks = [
        (event.step, event.wall_time)
        for path in folder.rglob("events.out.tfevents.*")
        for event in EventFileLoader(str(path)).Load()
        if any(value.tag in ("losses/q_values", "clock") for value in event.summary.value)
    ]
    step, moment = max(ticks, default=(0, 0.0))
    return step, sum(min(end, moment) - start for start, end in turns if start < moment)


class Contender:
    """A training process that runs only during its turns. `stack` ends it."""

    def __init__(self, command: list[str], warm_up: int, stack: ExitStack) -> None:
        self.command, self.folder = command, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.turns: list[tuple[float, float]] = []
        log = stack.enter_context((self.folder / "log.txt").open("w"))
        try:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, process_group=0)
        except OSError as error:
            sys.exit(f"error: {shlex.join(command)} failed:\n{error}")
        stack.enter_context(self.process)
        stack.callback(self.send, signal.SIGKILL)
        while progress(self.folder, self.turns)[0] <= warm_up:
            self.take_turn(1.0)

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def take_turn(self, seconds: float) -> None:
        start = time.time()
        self.send(signal.SIGCONT)
        time.sleep(seconds)
        self.send(signal.SIGSTOP)
        self.turns.append((start, time.time()))
        if self.process.poll() is not None:
            sys.exit(f"error: {shlex.join(self.command)} failed:\n{(self.folder / 'log.txt').read_text()}")


def race(commands: list[list[str]], setting: str, repeats: int) -> list[list[float]]:
    """Each command's steps per second, in each repeat."""
    with ExitStack() as stack:
        field = [Contender(with_setting(command, setting), SETTINGS[setting][1], stack) for command in commands]
        marks = [[progress(one.folder, one.turns) for one in field]]
        while len(marks) <= repeats:
            for one in field * TURNS:
                one.take_turn(TURN)
            latest = [progress(one.folder, one.turns) for one in field]
            if all(new[0] > old[0] for new, old in zip(latest, marks[-1], strict=True)):  # slow runs log seldom
                marks.append(latest)
    return [[(b[0] - a[0]) / (b[1] - a[1]) for a, b in pairwise(own)] for own in zip(*marks, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cleanrl", metavar="COMMAND", help="runs CleanRL's script {}; give absolute paths")
    for name in ("stable-baselines3", "tianshou", "rejax"):
        parser.add_argument(f"--{name}", metavar="PYTHON", help=f"a Python that has {name} and tensorboard")
    parser.add_argument("--cuda", action="store_true", help="run the Atari contests alone, on a GPU")
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 100), metavar="N", help="default: 3")
    parser.add_argument("--only", default="", help='contests whose heading holds this, such as "c51.py, batch 64"')
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    if sys.platform == "linux":  # JAX takes every core that it can see
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    chosen = [(key, rivals) for key, rivals in contests(options) if options.only in f"{next(iter(rivals))}, {key}"]
    if not chosen:
        parser.error(f"--only {options.only!r} matches no contest")

    print("| Contest | Contender | Steps per second | Its time / the first's | Range |\n|---|---|--:|--:|--:|")
    for setting, rivals in chosen:
        rates, heading = race(list(rivals.values()), setting, options.repeats), f"{next(iter(rivals))}, {setting}"
        for name, own in zip(rivals, rates, strict=True):
            ratios = [first / rate for first, rate in zip(rates[0], own, strict=True)]
            against = f"{median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f}" if not heading else " | "
            print(f"| {heading} | {name} | {median(own):,.0f} | {against} |", flush=True)
            heading = ""


if __name__ == "__main__":
    main()
