"""The speed tool's arithmetic and commands. No test times anything."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils.tensorboard import SummaryWriter

import speed
from support import NAMES, ROOT, python


def test_a_run_is_charged_for_its_own_turns_up_to_its_last_log(tmp_path):
    with SummaryWriter(tmp_path / "runs/a") as writer:
        for step, second in [(100, 11), (600, 52)]:
            writer.add_scalar("losses/q_values", 0, step, walltime=second)
        writer.add_scalar("charts/episodic_return", 0, 700, walltime=99)
    assert speed.progress(tmp_path, [(10, 13), (50, 55), (90, 100)]) == (600, 3 + 2)


def test_a_race_gives_a_rate_for_each_repeat_and_leaves_no_process(monkeypatch):
    monkeypatch.setattr(speed, "TURNS", 2)
    marker = f"raced-{os.getpid()}"
    command = [sys.executable, str(ROOT / "dqn.py"), "--exp-name", marker]
    rates = speed.race([command, command], "batch 64, every step", repeats=2)
    assert [[rate > 0 for rate in own] for own in rates] == [[True, True], [True, True]]
    assert marker not in subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True)


def contests(**options):
    defaults = dict(cleanrl=None, stable_baselines3=None, tianshou=None, rejax=None, cuda=False)
    return list(speed.contests(argparse.Namespace(**defaults | options)))


@pytest.mark.parametrize(
    ("cuda", "ours", "theirs"), [(True, "--device cuda", "--cuda"), (False, "--device cpu", "--no-cuda")]
)
def test_all_contenders_get_the_same_device(cuda, ours, theirs):
    lines = [" ".join(command) for _, rivals in contests(cuda=cuda, cleanrl="peer {}") for command in rivals.values()]
    assert {(line.startswith("peer"), ours in line, theirs in line) for line in lines} == {
        (False, True, False),
        (True, False, True),
    }


def test_every_script_accepts_the_flags_that_it_is_timed_with():
    timed = set()
    for setting, rivals in contests():
        for command in rivals.values():
            _, path, *flags = speed.with_setting(command, setting)
            args = __import__(Path(path).stem).parse_args(flags)
            assert not args.layer_norm, "the peers' networks have none"
            timed.add(args.exp_name)
    assert timed == set(NAMES)


@pytest.mark.parametrize("program", ["no-such-program", "false"])
def test_a_peer_that_fails_is_reported_and_not_timed(program):
    done = python(ROOT / "tools/speed.py", "--only", "c51.py, batch 128", "--cleanrl", program + " {}")
    assert done.returncode == 1
    assert f"{program} c51" in done.stderr
    assert "Traceback" not in done.stderr
