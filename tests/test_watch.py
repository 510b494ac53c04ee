import json
import sys

import imageio.v2 as imageio
import numpy as np
import pytest

import dqn
import watch
from support import interrupted, read_json, refusal, scripts, train


@pytest.fixture
def run_watch(monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["watch.py", *map(str, words)])
        watch.main()

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    return run


@scripts()
def test_a_saved_agent_reproduces_its_recorded_result(script, tmp_path, run_watch, capsys):
    result = train(script, tmp_path, '--env-id Pole-v0 --env-kwargs {"scale":2} --eval-episodes 3 --eval-epsilon 0.3')
    loaded, args, network = watch.load_agent(tmp_path)
    assert loaded.evaluate(network, loaded.make_env(args), args).items() <= result.items()
    capsys.readouterr()
    run_watch(tmp_path, "--score-only")
    assert capsys.readouterr().out.count(f" {result['eval_return']:.5g}") == 2


@pytest.mark.parametrize(("env_id", "name"), [("CartPole-v1", "a b.mp4"), ("MinAtar/Breakout-v0", "a.gif")])
def test_a_recording_is_large_lit_and_moving(env_id, name, tmp_path, run_watch):
    train(dqn, tmp_path, f"--env-id {env_id}")
    run_watch(tmp_path, "--out", tmp_path / name)
    first, *_, last = (frame[..., :3] for frame in imageio.mimread(tmp_path / name))
    assert len(first) >= 400
    assert np.ptp(first) > 150
    assert not np.array_equal(first, last)


def test_the_window_shows_every_frame(tmp_path, run_watch, monkeypatch):
    import pygame

    shown, result = [], train(dqn, tmp_path)
    monkeypatch.setattr(pygame.display, "flip", lambda: shown.append(pygame.display.get_surface().get_size()))
    run_watch(tmp_path)
    assert shown == [(600, 400)] * int(result["eval_return"] + 1)


def test_what_cannot_be_watched_is_refused(tmp_path, run_watch, capsys):
    interrupted(dqn, tmp_path / "unfinished")
    assert "--resume" in refusal(capsys, run_watch, tmp_path / "unfinished")
    train(dqn, tmp_path, "--env-id Fork-v0")
    assert "nothing to show" in refusal(capsys, run_watch, tmp_path)
    (tmp_path / "old.gif").touch()
    assert "does not exist yet" in refusal(capsys, run_watch, tmp_path, "--out", tmp_path / "old.gif")
    (tmp_path / "model.pt").write_bytes(b"PK")
    assert "model.pt is cut off" in refusal(capsys, run_watch, tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(read_json(tmp_path / "config.json") | {"script": "this"}))
    assert "a run of this.py" in refusal(capsys, run_watch, tmp_path)
    assert "this" not in sys.modules
