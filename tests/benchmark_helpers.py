"""Runs benchmark.sh as a user does, on an environment that a test can stall or break."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

BENCHMARK = Path(__file__).parents[1] / "benchmark.sh"
TINY = ["--total-timesteps", "400", "--learning-starts", "100", "--eval-frequency", "100", "--eval-episodes", "1"]
ENV_ID = "held:Held-v0"
ENV_SOURCE = """
import os, subprocess, time
from pathlib import Path
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Held(CartPoleEnv):
    '''CartPole that stalls at its 250th step, once, if a file named hold is there.'''
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 250 and Path("hold").exists():
            Path("hold").unlink()
            Path("pids").write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '300']).pid}")
            Path("pids").rename("held")
            while not Path("release").exists():
                time.sleep(0.02)
        if self.steps == 400:
            Path("trained from the start").touch()
        return super().step(action)

gym.register("Held-v0", Held, max_episode_steps=20)
"""


def make_workspace(tmp_path):
    """A current folder that holds the user's own environment, under a name that needs quoting everywhere."""
    folder = tmp_path / "it's 100%a $HOME"
    folder.mkdir()
    (folder / "held.py").write_text(ENV_SOURCE)
    return folder


def launch(cwd, *options, flags=()):
    command = [BENCHMARK, "--out", "my runs", *options, "--", *TINY, *flags]
    env = os.environ | {"PYTHON": sys.executable}
    with (cwd / "output").open("w") as output:
        return subprocess.Popen(command, cwd=cwd, env=env, stdout=output, stderr=output)


def run(cwd, *options, flags=(), status=0):
    returncode = launch(cwd, *options, flags=flags).wait(300)
    output = (cwd / "output").read_text()
    assert returncode == status, output
    return output


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def held_pids(cwd):
    """Waits for a run to stall, and returns its process id and its child's."""
    wait_for((cwd / "held").exists)
    return [int(pid) for pid in (cwd / "held").read_text().split()]


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def read(folder, name):
    return json.loads((folder / name).read_text())
