"""The speed tool's arithmetic and commands. No test times anything."""

import argparse
from pathlib import Path

import pytest
from torch.utils.tensorboard import SummaryWriter

import speed
from support import NAMES, ROOT, python


def test_the_rate_leaves_out_the_warm_up_and_the_final_evaluation(tmp_path):
    with SummaryWriter(tmp_path / "runs/a") as writer:
        for step, second in [(100, 1), (200, 50), (300, 51), (600, 52)]:
            writer.add_scalar("losses/q_values", 0, step, walltime=second)
        writer.add_scalar("eval/episodic_return", 0, 600, walltime=99)
    assert speed.steps_per_second(tmp_path, warm_up=100) == 200
    with pytest.raises(SystemExit, match="fewer than twice"):
        speed.steps_per_second(tmp_path, warm_up=300)


def test_every_script_accepts_the_flags_that_it_is_timed_with():
    no_peers, timed = argparse.Namespace(cleanrl=None, stable_baselines3=None, tianshou=None, rejax=None), set()
    for setting, rivals in speed.contests(no_peers):
        for command in rivals.values():
            _, path, *flags = speed.with_setting(command, setting)
            args = __import__(Path(path).stem).parse_args(flags)
            assert not args.layer_norm, "the peers' networks have none"
            timed.add(args.exp_name)
    assert timed == set(NAMES)


def test_a_peer_that_fails_is_reported_and_not_timed():
    done = python(
        ROOT / "tools/speed.py", "--only", "c51.py, batch 128", "--repeats", 1, "--cleanrl", "no-such-program {}"
    )
    assert done.returncode == 1
    assert "no-such-program c51" in done.stderr
    assert "Traceback" not in done.stderr
