import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

import dqn
from support import ROOT, SHORT, build, curve, python, read_json, refusal, scripts, settings, train
from tasks import SPACES
from test_replay import buffer_after_training, everything


def space(name):
    return f'--env-id Spaces-v0 --env-kwargs {{"space":"{name}"}}'


def seen_by_network(name, raw):
    env, *_ = build(dqn, space(name))
    return next(dqn.to_tensors("cpu", env.view(raw)[None]))[0]


@scripts()
def test_every_kind_of_observation_trains(script, tmp_path):
    for name in SPACES.keys() - {"sequence", "large", "mixed-bounds"}:
        result = train(script, tmp_path / name, f"{space(name)} --total-timesteps 48 --buffer-size 50")
        assert np.isfinite(result["start_q"]), name


@pytest.mark.parametrize(
    ("name", "shape", "torso"),
    [
        ("bytes", (3, 40, 48), "nature"),
        ("floats", (3, 8, 12), "minatar"),
        ("floats-to-255", (12, 8, 8), "minatar"),
        ("many-channels", (12, 10, 20), "minatar"),
        ("booleans", (1, 6, 9), "minatar"),
        ("large", (3, 300, 400), "nature"),
        ("doubles", (6,), "none"),
    ],
)
def test_images_get_convolutions_that_fit(name, shape, torso):
    env, args, network = build(dqn, f"{space(name)} --buffer-size 200")
    assert (env.shape, args.torso, args.preset) == (shape, torso, "vector" if torso == "none" else "image")
    assert network(*dqn.to_tensors("cpu", env.reset()[0][None])).shape == (1, 3)
    assert sum(p.numel() for p in network.parameters()) < 5e6


@pytest.mark.parametrize("name", ["bytes", "small-bytes", "floats", "floats-to-255", "booleans"])
def test_images_reach_the_network_between_0_and_1(name):
    raw = SPACES[name].high.copy()
    raw.flat[0] = 0
    image = seen_by_network(name, raw)
    assert (image[0, 0, 0], image.sum()) == (0, raw.size - 1)


def test_channels_last_images_keep_their_pixels_in_place():
    raw = np.zeros((40, 48, 3), np.uint8)
    raw[5, 7, 2] = 255
    assert seen_by_network("bytes", raw).nonzero().tolist() == [[2, 5, 7]]


def test_only_real_bounds_scale_a_vector():
    assert seen_by_network("mixed-bounds", [4, 0.25, 70, 5]).tolist() == [0.5, 0.25, 70, 5]


def test_discrete_observations_are_one_hot():
    assert build(dqn, "--env-id FrozenLake-v1")[0].reset(seed=0)[0].tolist() == [1] + [0] * 15


def test_actions_may_start_at_any_number():
    env, *_ = build(dqn, space("scalar"))
    env.reset()
    assert [env.step(action)[1] for action in range(3)] == [0, 0, 1]


def test_an_endless_environment_gets_a_time_limit(tmp_path):
    assert train(dqn, tmp_path, "--env-id Endless-v0")["eval_return"] == 10_000
    assert read_json(tmp_path / "config.json")["max_episode_steps"] == 10_000


def test_the_time_limit_can_be_raised():
    assert build(dqn, "--env-id MountainCar-v0")[1].max_episode_steps == 200
    env, args, network = build(dqn, "--env-id MountainCar-v0 --max-episode-steps 300 --eval-episodes 1")
    assert dqn.evaluate(network, env, args)["eval_return"] == -300


@pytest.mark.parametrize("module", ["envs.mine", "./envs/mine.py"])
def test_a_module_in_the_current_folder_is_found(module, tmp_path):
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs/mine.py").write_text((ROOT / "tests/tasks.py").read_text())
    flags = ["--env-id", f"{module}:Endless-v0", "--env-kwargs", '{"reward": 2}', "--max-episode-steps", 7]
    done = python(ROOT / "rainbow.py", *SHORT.split(), *flags, cwd=tmp_path)
    assert "Greedy return 14 " in done.stdout, done.stderr


def test_a_failed_import_inside_the_users_module_keeps_its_traceback(tmp_path, monkeypatch):
    (tmp_path / "needy.py").write_text("import needy_helper")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="needy_helper"):
        build(dqn, "--env-id needy:Task-v0")


@pytest.mark.parametrize(
    ("env_id", "module", "command"),
    [
        ("ALE/Pong-v5", "ale_py", "pip install ale-py"),
        ("MinAtar/Breakout-v0", "minatar.gym", "pip install MinAtar"),
        ("LunarLander-v3", "Box2D", "pip install --no-build-isolation box2d-py"),
    ],
)
def test_a_missing_optional_package_is_named(env_id, module, command, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert command in refusal(capsys, build, dqn, f"--env-id {env_id}")


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_atari_follows_the_papers_protocol(env_id):
    env, args, _ = build(dqn, f"--env-id {env_id}")
    ale, (obs, info) = env.unwrapped.ale, env.reset(seed=0)
    assert (args.preset, args.torso, obs.shape, obs.dtype) == ("atari", "nature", (4, 84, 84), np.uint8)
    assert (ale.getFloat("repeat_action_probability"), ale.getInt("max_num_frames_per_episode")) == (0, 108_000)
    assert 1 <= info["episode_frame_number"] <= 30
    env.step(0)
    assert ale.getEpisodeFrameNumber() == info["episode_frame_number"] + 4


def pixels(env, seed):
    """What the agent sees in a hundred steps of fixed actions."""
    first, _ = env.reset(seed=seed)
    return np.array([first, *(env.step(step * step % 7 % env.n_actions)[0] for step in range(100))])


@pytest.mark.parametrize("sticky", [0, 0.25])
def test_an_atari_game_depends_on_its_seed_alone_and_starts_as_if_reloaded(sticky):
    flags = f'--env-id ALE/Assault-v5 --env-kwargs {{"repeat_action_probability":{sticky}}}'
    used, fresh = build(dqn, flags)[0], build(dqn, flags)[0]
    fresh.loaded = None
    other = pixels(used, 1)
    assert np.array_equal(pixels(used, 2), expected := pixels(fresh, 2))
    assert not np.array_equal(other, expected)


def test_an_atari_game_with_no_noop_action_starts_at_once():
    env, _, _ = build(dqn, "--env-id ALE/Backgammon-v5")
    assert len({env.reset(seed=seed)[1]["episode_frame_number"] for seed in range(5)}) == 1


@scripts("rainbow")
def test_atari_100k_is_data_efficient_rainbow(script):
    args = settings(script, "--env-id ALE/RoadRunner-v5 --preset atari-100k")
    assert (args.n_step, args.noisy_std, args.train_frequency, args.torso) == (20, 0.1, 1, "data-efficient")
    assert args.prioritized_replay_eps == 1  # our RoadRunner scores rest on this departure from the paper


def test_atari_learns_from_clipped_lives_and_reports_whole_raw_games(tmp_path, monkeypatch):
    steps, step = [], dqn.Env.step
    monkeypatch.setattr(dqn.Env, "step", lambda env, action: steps.append(step(env, action)) or steps[-1])
    flags = "--env-id ALE/SpaceInvaders-v5 --total-timesteps 1200 --learning-starts 1190 --end-e 1 --eval-epsilon 1"
    batch = everything(buffer_after_training(dqn, tmp_path, monkeypatch, flags))
    length, score = curve(tmp_path, "charts/episodic_return")[0]
    assert (batch.discount[:length] == 0).sum() == 3  # lives
    assert set(batch.reward.tolist()) == {0, 1}
    assert score >= 5 * batch.reward[:length].sum() > 0
    frames = torch.tensor(np.array([obs for obs, *_ in steps[:1200]])) / 255
    assert batch.next_obs.equal(frames)
    first_life = next(t for t, (*_, info) in enumerate(steps[1200:]) if info["life_lost"])
    collected = sum(0.99**t * reward for t, (_, reward, *_) in enumerate(steps[1200 : 1201 + first_life]))
    result = read_json(tmp_path / "result.json")
    assert result["start_discounted_return"] == pytest.approx(collected)
    assert result["eval_return"] >= 5 * sum(reward for _, reward, *_ in steps[1200:])


@pytest.mark.parametrize("game", ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"])
def test_a_minatar_episode_depends_on_its_seed_alone(game):
    def opening(env, seed):
        env.reset(seed=seed)
        return [env.step(0)[0].tobytes() for _ in range(3)]

    (used, *_), (fresh, *_) = (build(dqn, f"--env-id MinAtar/{game}-v0") for _ in range(2))
    assert used.action_space == gym.spaces.Discrete(6)
    for seed in range(40):
        assert opening(used, seed) == opening(fresh, seed)
        for _ in range(3):
            used.step(1 + seed % 4)
