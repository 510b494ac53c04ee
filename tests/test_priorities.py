import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from support import scripts, train
from test_replay import make_buffer, play

pytestmark = scripts("per_dqn", "rainbow")


def buffer_with(script, errors, flags="--prioritized-replay-alpha 1", capacity=None):
    flags += f" --buffer-size {capacity or len(errors)} --prioritized-replay-eps 1e-12"
    buffer = make_buffer(script, flags + " --n-step 1" * (script.SCRIPT == "rainbow"))
    play(buffer, [0] * len(errors), terminated=False)
    buffer.priorities.update(np.arange(len(errors)), np.array(errors), len(buffer))
    return buffer


def test_weights_are_normalised_by_the_batch(script):
    priorities = buffer_with(script, [1, 4, 0.1]).priorities
    assert priorities.weights(np.array([0, 1]), 1.0).tolist() == pytest.approx([1, 0.25])
    assert priorities.weights(np.array([0, 1]), 0.5).tolist() == pytest.approx([1, 0.5])


def test_weights_multiply_each_loss_and_never_the_priorities(script, tmp_path, monkeypatch):
    losses, errors = [], []
    monkeypatch.setattr(script, "compute_loss", lambda *_: (torch.tensor([1.0, 3]), torch.tensor([5.0, -7])))
    monkeypatch.setattr(script.Priorities, "weights", lambda *_: torch.tensor([1, 0.5]))
    monkeypatch.setattr(script.Priorities, "update", lambda _, __, error, ___: errors.append(error.tolist()))
    monkeypatch.setattr(script.Adam, "minimize", lambda _, loss, __: losses.append(loss.item()))
    train(script, tmp_path, "--batch-size 2")
    assert (losses, errors) == ([1.25] * 40, [[5, -7]] * 40)


def test_beta_rises_to_one(script, tmp_path, monkeypatch):
    betas = []
    monkeypatch.setattr(script.Priorities, "weights", lambda _, __, beta: betas.append(beta) or 1.0)
    train(script, tmp_path)
    assert (betas[0], betas[-1]) == pytest.approx((0.4 + 0.6 * 44 / 200, 1))


def test_alpha_is_applied_once_and_new_transitions_get_the_highest_priority(script):
    buffer = buffer_with(script, [-16, 1], "--prioritized-replay-alpha 0.5", capacity=4)
    play(buffer, [0], terminated=False)
    assert buffer.priorities.tree.leaves[:4] == pytest.approx([4, 1, 4, 0])


@pytest.mark.parametrize("capacity", [5, 1000, 100_000])
def test_search_never_lands_on_an_empty_slot(script, capacity):
    tree = script.SumTree(capacity)
    filled = [capacity // 2, capacity // 2 + 1]
    tree.set(filled, np.array([0.1, 0.2]))
    assert tree.find(np.array([0.0, 1.0])).tolist() == filled


@pytest.mark.parametrize("capacity", [1, 3, 5, 1000])
@pytest.mark.parametrize("alpha", [0, 0.6])
def test_frequencies_follow_the_priorities(script, capacity, alpha):
    errors = np.random.default_rng(0).uniform(0.5, 10, capacity)
    buffer = buffer_with(script, errors, f"--prioritized-replay-alpha {alpha}")
    counts = np.bincount(np.concatenate([buffer.draw(32) for _ in range(1000)]), minlength=capacity)
    expected = errors**alpha / (errors**alpha).sum() * 32_000
    assert counts.tolist() == [32_000] if capacity == 1 else chisquare(counts, expected).pvalue > 0.01


def test_draws_are_stratified(script):
    assert buffer_with(script, [1] * 32).draw(32).tolist() == list(range(32))


def test_sums_do_not_drift(script):
    tree, rng = script.SumTree(100_000), np.random.default_rng(0)
    for _ in range(1000):
        tree.set(rng.integers(3000, size=1000).tolist(), 10 ** rng.uniform(-6, 6, 1000))
        tree.find(np.zeros(1))
    tree.set(list(range(3000)), 1e-6)
    tree.find(np.zeros(1))
    assert tree.top.sum() == pytest.approx(3000e-6, rel=1e-12)


@given(data=st.data(), capacity=st.sampled_from([1, 7, 16, 17, 300, 70_001]))
def test_the_tree_equals_a_linear_search(script, data, capacity):
    tree, plain = script.SumTree(capacity), {}
    changes = st.lists(st.tuples(st.integers(0, capacity - 1), st.integers(1, 5)), min_size=1)
    for change in data.draw(st.lists(changes, min_size=1, max_size=3)):
        tree.set([index for index, _ in change], np.array([value for _, value in change]))
        plain.update(change)
        line = [index for index in sorted(plain) for _ in range(plain[index])]
        assert tree.find((np.arange(len(line)) + 0.5) / len(line)).tolist() == line


def test_rank_based_probabilities(script):
    buffer = buffer_with(script, [0.1, -5, 2], "--prioritized-replay-alpha 1 --prioritization rank")
    assert np.bincount(buffer.draw(11_000)) / 11_000 == pytest.approx([2 / 11, 6 / 11, 3 / 11], abs=1e-3)


def test_ranks_follow_new_errors_between_rare_sorts(script, monkeypatch):
    priorities = buffer_with(script, range(100), "--prioritized-replay-alpha 1 --prioritization rank").priorities
    monkeypatch.setattr(np, "argsort", None)
    priorities.update(np.array([0, 99]), np.array([500, 95.5]), 100)
    assert priorities.tree.leaves[[0, 99, 50]] == pytest.approx([1, 1 / 5, 1 / 50])
