import json
import pickle
import random
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import c51
import dqn
import rainbow
from support import ROOT, SHORT, build, curve, interrupted, python, read_json, refusal, resume, scripts, train, weights

LONG = "--total-timesteps 3000 --buffer-size 700"


def assert_same_run(folder, unbroken):
    assert weights(folder).equal(weights(unbroken))
    ours, theirs = (
        read_json(path / "result.json") | {"seconds": 0, "steps_per_second": 0} for path in (folder, unbroken)
    )
    assert ours == theirs
    assert curve(folder, "charts/episodic_return") == curve(unbroken, "charts/episodic_return")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def check_resume(script, folder, flags):
    flags += " --buffer-size 90 --max-episode-steps 50"
    train(script, folder / "unbroken", flags)
    interrupted(script, folder / "broken", flags)
    assert 80 <= script.read_file(folder / "broken/checkpoint.pt")["step"] < 130
    resume(script, folder / "broken")
    assert_same_run(folder / "broken", folder / "unbroken")


@scripts()
@pytest.mark.parametrize("env_id", ["CartPole-v1", "LunarLander-v3", "MinAtar/Breakout-v0", "ALE/Breakout-v5"])
def test_a_resumed_run_equals_an_unbroken_one(script, env_id, tmp_path):
    if env_id.startswith("LunarLander"):
        pytest.importorskip("Box2D")
    check_resume(script, tmp_path, f"--env-id {env_id}")


@pytest.mark.parametrize(
    "flags",
    ["--prioritization rank", "--noise-resample episode --tau 0.1", '--env-id Pole-v0 --env-kwargs {"scale":9}'],
)
def test_the_options_resume_exactly_too(flags, tmp_path):
    check_resume(rainbow, tmp_path, flags)


def test_a_run_with_no_checkpoint_starts_again(tmp_path):
    train(dqn, tmp_path / "unbroken")
    interrupted(dqn, tmp_path / "broken", "--checkpoint-seconds 999")
    resume(dqn, (tmp_path / "broken").rename(tmp_path / "moved"))
    assert_same_run(tmp_path / "moved", tmp_path / "unbroken")


def started(folder):
    """A real process of rainbow.py, new or resumed, that has written a checkpoint of its own."""
    new = [*SHORT.split(), *LONG.split(), "--checkpoint-seconds", "0", "--run-dir"]
    flags, began = ["--resume"] if folder.exists() else new, time.time()
    process = subprocess.Popen(
        [sys.executable, ROOT / "rainbow.py", *flags, folder],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit it ignored
    )
    while not (folder / "checkpoint.pt").exists() or (folder / "checkpoint.pt").stat().st_mtime < began:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    return process


def test_sigkill_and_ctrl_c_lose_nothing(tmp_path):
    folder, rng = tmp_path / "a run", random.Random(0)
    for during_a_write in (False, True, False, True):
        with started(folder) as process:
            time.sleep(rng.uniform(0, 0.05))
            process.send_signal(signal.SIGSTOP)
            while during_a_write and not (time.sleep(0.01) or (folder / "unfinished.tmp").exists()):
                assert process.poll() is None
                process.send_signal(signal.SIGCONT)
                time.sleep(0.001)
                process.send_signal(signal.SIGSTOP)
            process.kill()
    with started(folder) as process:
        process.send_signal(signal.SIGINT)
        message = process.communicate()[1]
    assert process.returncode == 130
    assert "Traceback" not in message
    assert "saved up to step 0." not in message
    assert python(*shlex.split(message.split("To go on: ")[1])[1:]).returncode == 0
    train(rainbow, tmp_path / "unbroken", LONG)
    assert_same_run(folder, tmp_path / "unbroken")
    assert not (folder / "unfinished.tmp").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_leaves_the_last_checkpoint_good(tmp_path):
    train(dqn, tmp_path / "unbroken")
    interrupted(dqn, folder := tmp_path / "broken")
    good = (folder / "checkpoint.pt").read_bytes()
    (folder / "unfinished.tmp").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left"):
        resume(dqn, folder)
    assert (folder / "checkpoint.pt").read_bytes() == good
    (folder / "unfinished.tmp").unlink(missing_ok=True)
    assert resume(dqn, folder)["steps"] == 200
    assert weights(folder).equal(weights(tmp_path / "unbroken"))


def test_a_finished_run_is_never_changed(tmp_path, capsys):
    train(dqn, tmp_path)
    before, done = contents(tmp_path), python(ROOT / "dqn.py", "--resume", tmp_path)
    assert (done.returncode, "is finished" in done.stdout) == (0, True)
    assert f"--resume {tmp_path}" in refusal(capsys, train, dqn, tmp_path)
    assert contents(tmp_path) == before


def test_a_flag_beside_resume_is_refused_or_obeyed(tmp_path, capsys):
    interrupted(dqn, tmp_path)
    assert "drop --gamma" in refusal(capsys, dqn.parse_args, ["--resume", str(tmp_path), "--gamma", "0.5"])
    assert dqn.parse_args(["--resume", str(tmp_path), "--threads", "2"]).threads == 2


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_damaged_and_foreign_runs_get_a_clear_message(tmp_path, capsys):
    assert "does not exist" in refusal(capsys, resume, dqn, tmp_path)
    interrupted(dqn, tmp_path)
    assert "a run of dqn.py" in refusal(capsys, resume, c51, tmp_path)

    checkpoint, config = tmp_path / "checkpoint.pt", tmp_path / "config.json"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    assert "checkpoint.pt is cut off" in refusal(capsys, resume, dqn, tmp_path)
    torch.save(Payload(tmp_path / "ran"), checkpoint, pickle_module=pickle)
    assert "checkpoint.pt is cut off or damaged" in refusal(capsys, resume, dqn, tmp_path)
    assert not (tmp_path / "ran").exists()

    config.write_text(json.dumps(read_json(config) | {"format_version": 2}))
    assert "format_version 2" in refusal(capsys, resume, dqn, tmp_path)
    config.write_text(config.read_text()[:50])
    assert "config.json is cut off" in refusal(capsys, resume, dqn, tmp_path)


def test_frames_saved_in_several_chunks_come_back_in_order():
    env, _, _ = build(dqn, '--env-id Spaces-v0 --env-kwargs {"space":"large"} --buffer-size 200')
    before, after = dqn.Observations(env, 200), dqn.Observations(env, 200)
    for value in range(100):
        before.add(np.full(env.shape, value), np.full(env.shape, 100 + value))
    state = before.state_dict()
    assert len(state["frames"]) > 1
    after.load_state_dict(state)
    assert np.array_equal(after[np.arange(200)], before[np.arange(200)])
