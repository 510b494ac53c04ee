"""What the tests of the scripts share: the scripts by the pieces they have, and short runs of them."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tasks  # noqa: F401 (registers the test environments)

ROOT = Path(__file__).resolve().parent.parent
NAMES = ["dqn", "double_dqn", "dueling_dqn", "per_dqn", "nstep_dqn", "c51", "noisy_dqn", "rainbow"]
# For rainbow.py, the switch of each sibling's idea.
SWITCHES = dict(zip(NAMES[1:-1], ["double", "dueling", "per", "multi-step", "distributional", "noisy"], strict=True))
SHORT = "--total-timesteps 200 --learning-starts 40 --batch-size 8 --hidden-sizes 16 16 --eval-episodes 1"
SHORT += " --target-network-frequency 20 --device cpu"


def scripts(*names, but=()):
    """Run the test on these scripts, or on all."""
    names = [name for name in names or NAMES if name not in but]
    return pytest.mark.parametrize("script", [importlib.import_module(name) for name in names], ids=names)


def only(*switches):
    """rainbow.py's flags that leave just these ideas on."""
    return " ".join(f"--no-{switch}" for switch in SWITCHES.values() if switch not in switches)


def settings(script, flags=""):
    return script.parse_args(flags.split())


def build(script, flags=""):
    """The environment, settled settings and a fresh network."""
    env, args = script.set_up(settings(script, f"--device cpu {flags}"))
    return env, args, script.QNetwork(env, args)


def train(script, folder, flags="", base=SHORT):
    return script.train(script.parse_args([*base.split(), *flags.split(), "--run-dir", str(folder)]))


def resume(script, folder):
    return script.train(script.parse_args(["--resume", str(folder)]))


def interrupted(script, folder, flags="", at=130):
    """A run that saved at every episode end until Ctrl-C came at step `at`."""
    end_step = script.Run.end_step

    def end_step_or_stop(run, *rest):
        if run.step == at:
            raise KeyboardInterrupt
        end_step(run, *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(script.Run, "end_step", end_step_or_stop)
        train(script, folder, f"--checkpoint-seconds 0 {flags}")
    assert stop.value.code == 130


def weights(folder):
    model = torch.load(folder / "model.pt", weights_only=True)
    return torch.cat([tensor.ravel() for name, tensor in model.items() if name != "atoms"])


def read_json(path):
    return json.loads(path.read_text())


def curve(folder, tag):
    """(step, value) pairs, as TensorBoard shows them."""
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]


def refusal(capsys, action, *arguments):
    """The message of a call that must exit with status 2."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        action(*arguments)
    assert stop.value.code == 2
    return " ".join(capsys.readouterr().err.replace("│", " ").split())


def python(*words, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=120)
