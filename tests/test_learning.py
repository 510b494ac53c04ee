import itertools

import numpy as np
import pytest
import torch

import double_dqn
import dqn
import rainbow
import watch
from support import SWITCHES, only, scripts, train, weights

TINY = "--total-timesteps 1500 --learning-starts 300 --train-frequency 1 --batch-size 32 --hidden-sizes 32 --gamma 0.5"
TINY += " --learning-rate 5e-3 --target-network-frequency 50 --no-layer-norm --eval-frequency 0 --eval-episodes 1"


def learned(script, folder, flags):
    result = train(script, folder, flags, TINY)
    return result, watch.load_agent(folder)[2].eval()


@scripts()
def test_it_reaches_the_true_q_values(script, tmp_path):
    result, network = learned(script, tmp_path, "--env-id Fork-v0")
    expected = [[0.5, 0.9375], [1.875, 1.875], [1.75, 1.75], [1.5, 1.5], [1, 1]]
    assert network(torch.eye(5)).detach().numpy() == pytest.approx(np.array(expected), abs=0.04)
    assert (result["eval_return"], result["start_discounted_return"]) == (4, 0.9375)
    assert result["start_q"] == pytest.approx(0.9375, abs=0.04)


@scripts(but=["nstep_dqn", "rainbow"])  # n-step returns value the exploring policy's second action, not the best
def test_it_values_the_best_action_whatever_it_did(script, tmp_path):
    result, _ = learned(script, tmp_path, "--env-id LateChoice-v0 --learning-starts 900")
    assert result["start_q"] == pytest.approx(1, abs=0.04)


@scripts()
def test_truncation_still_bootstraps(script, tmp_path):
    result, _ = learned(script, tmp_path, "--env-id Endless-v0 --max-episode-steps 2 --total-timesteps 1000")
    assert result["start_q"] == pytest.approx(2, abs=0.04)
    assert result["start_discounted_return"] == 1.5


@scripts("c51", "rainbow")
def test_it_learns_the_distribution_of_a_random_reward(script, tmp_path):
    flags = "--env-id Coin-v0 --n-atoms 3 --v-min -1 --v-max 1 --total-timesteps 4000 --learning-starts 3000"
    _, network = learned(script, tmp_path, flags)
    probs = network.logits(torch.eye(5)[:1]).softmax(dim=2)[0].detach().numpy()
    assert probs == pytest.approx(np.array([[0.25, 0, 0.75]] * 2), abs=0.05)


@scripts("rainbow")  # which has every piece, and compiling is slow
def test_the_compiled_loss_reaches_the_true_q_values_too(script, tmp_path):
    result, _ = learned(script, tmp_path, "--env-id Fork-v0 --compile")
    assert result["start_q"] == pytest.approx(0.9375, abs=0.04)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0


def test_double_dqn_overestimates_less(tmp_path):
    flags = "--env-id Casino-v0 --gamma 1 --end-e 1 --batch-size 8 --learning-rate 0.03 --no-anneal-lr"
    flags += " --total-timesteps 6000 --learning-starts 5000 --target-network-frequency 200"
    errors = {
        script: [
            train(script, tmp_path / f"{script.SCRIPT}{s}", f"{flags} --seed {s}", TINY)["start_q"] for s in range(4)
        ]
        for script in (dqn, double_dqn)
    }
    assert np.mean(errors[dqn]) > 0.2
    assert np.mean(errors[double_dqn]) < 0.75 * np.mean(errors[dqn])


def test_all_64_combinations_train_and_differ(tmp_path):
    finals = set()
    for number, chosen in enumerate(itertools.product([False, True], repeat=6)):
        folder = tmp_path / str(number)
        flags = only(*itertools.compress(SWITCHES.values(), chosen)) + " --learning-rate 0.02 --total-timesteps 400"
        result = train(rainbow, folder, f"--env-id Fork-v0 --gamma 0.9 --train-frequency 2 {flags}")
        assert result["eval_return"] == 4, flags
        finals.add(weights(folder).numpy().tobytes())
    assert len(finals) == 64


@scripts()
def test_the_seed_decides_the_weights_and_evaluation_does_not(script, tmp_path):
    for name, flags in {"a": "--seed 5", "same": "--seed 5 --eval-frequency 30", "other": "--seed 6"}.items():
        train(script, tmp_path / name, flags)
    assert weights(tmp_path / "a").equal(weights(tmp_path / "same"))
    assert not weights(tmp_path / "a").equal(weights(tmp_path / "other"))
