"""Runs written in format 1 must keep opening. The fixtures are never regenerated."""

import shutil

import pytest
import torch

import rainbow
import watch
from support import ROOT, python, read_json, resume


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "stored")


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_finished_run_gives_its_recorded_result(stored):
    script, args, network = watch.load_agent(stored / "finished")
    result, recorded = script.evaluate(network, script.make_env(args), args), read_json(stored / "finished/result.json")
    assert result["eval_returns"] == recorded["eval_returns"]
    assert result["start_q"] == pytest.approx(recorded["start_q"], rel=1e-5)


def test_a_finished_run_is_reported(stored):
    assert python(ROOT / "tools/report.py", stored / "finished", "--out", stored).returncode == 0
    assert ",rainbow,1,finished," in (stored / "runs.csv").read_text()


def test_a_checkpoint_loads_whole(stored, monkeypatch):
    loaded, saved = {}, torch.load(stored / "stopped/checkpoint.pt", weights_only=True)
    monkeypatch.setattr(rainbow.Run, "steps", lambda run: [])
    monkeypatch.setattr(rainbow.Run, "finish", lambda run: loaded.update(rainbow.pack(run)))
    resume(rainbow, stored / "stopped")
    assert loaded.pop("rng") == saved.pop("rng")
    assert loaded["buffer"].pop("rng") == saved["buffer"].pop("rng")
    assert_equal(loaded, saved)


def test_a_checkpoint_resumes_to_the_finished_run(stored):
    """The two fixtures are one run. Another processor may round differently."""
    result = resume(rainbow, stored / "stopped")
    assert result["start_q"] == pytest.approx(read_json(stored / "finished/result.json")["start_q"], rel=0.02)
