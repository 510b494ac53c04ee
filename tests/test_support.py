"""The distributional agents' atoms must cover the task's returns."""

import pytest
import torch

from support import build, scripts, train

pytestmark = scripts("c51", "rainbow")


def ends(script, folder, flags):
    train(script, folder, flags)
    return torch.load(folder / "model.pt")["atoms"][[0, -1]].tolist()


def test_cartpoles_support_covers_its_values(script, tmp_path):
    assert ends(script, tmp_path, "") == [0, 100]


@pytest.mark.parametrize("reward", [100, 0.01, -3])
def test_the_support_is_sized_from_the_rewards_and_gamma(script, reward, tmp_path):
    """The value is 10 rewards, though no episode lasts long enough to collect 3."""
    flags = f'--env-id Endless-v0 --env-kwargs {{"reward":{reward}}} --gamma 0.9 --max-episode-steps 3'
    assert ends(script, tmp_path, flags) == pytest.approx(sorted([0, 12.5 * reward]))


def test_a_long_first_episode_sizes_the_support_too(script, tmp_path):
    flags = "--env-id Endless-v0 --gamma 0.9 --total-timesteps 1004 --learning-starts 1000 --max-episode-steps 2000"
    assert ends(script, tmp_path, flags) == pytest.approx([0, 12.5])


def test_a_sparse_task_waits_for_its_first_reward_and_widens_for_a_larger(script):
    _, args, network = build(script, "--env-id Endless-v0")
    support = script.Support([network], args)
    for reward, expected in [(0, [-1, 1]), (0.01, [0, 0.0125]), (0.012, [0, 0.0125]), (-8, [-10, 0.0125])]:
        support.cover(reward, True, False)
        assert network.atoms[[0, -1]].tolist() == pytest.approx(expected)


def test_a_narrow_support_is_widened_unless_it_is_pinned(script, tmp_path):
    flags = "--env-id Endless-v0 --gamma 0.9 --max-episode-steps 3 --v-min -5 --v-max 5"
    assert ends(script, tmp_path / "a", flags) == pytest.approx([-5, 12.5])
    assert ends(script, tmp_path / "b", f"{flags} --no-widen-support") == [-5, 5]
