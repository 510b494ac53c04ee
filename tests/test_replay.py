from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import build, scripts, settings, train

N_STEP = ("nstep_dqn", "rainbow")


def make_buffer(script, flags="", kind=""):
    env = SimpleNamespace(shape=(4, 1) if kind else (1,), kind=kind, dtype=np.dtype(np.float32))
    return script.ReplayBuffer(env, settings(script, f"--gamma 0.5 --batch-size 1 --device cpu {flags}"))


def play(buffer, rewards, terminated, first=0, depth=1):
    """One episode whose frames count up from `first`. Returns its observations."""
    frames = [first] * depth + list(range(first + 1, first + len(rewards) + 1))
    shape = (depth, 1) if depth > 1 else (1,)
    observations = [np.float32(frames[t : t + depth]).reshape(shape) for t in range(len(rewards) + 1)]
    for t, reward in enumerate(rewards):
        buffer.add(observations[t], t % 3, reward, observations[t + 1], terminated and t == len(rewards) - 1)
    return observations


def everything(buffer):
    return buffer.read(np.arange(len(buffer)))


def buffer_after_training(script, folder, monkeypatch, flags):
    made, init = [], script.ReplayBuffer.__init__
    monkeypatch.setattr(script.ReplayBuffer, "__init__", lambda self, *rest: made.append(self) or init(self, *rest))
    train(script, folder, flags)
    return made[0]


@scripts()
def test_the_loop_stores_each_episode_apart_and_bootstraps_through_truncation(script, tmp_path, monkeypatch):
    """Counter reuses its array. Its first episode is truncated at 5, and its second terminates at 3."""
    batch = everything(buffer_after_training(script, tmp_path, monkeypatch, "--env-id Counter-v0 --gamma 0.5"))
    assert batch.obs[:9, 0].tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 0]
    if script.SCRIPT in N_STEP:
        assert batch.next_obs[:8, 0].tolist() == [3, 4, 5, 5, 5, 3, 3, 3]
        assert batch.discount[:8].tolist() == [0.125, 0.125, 0.125, 0.25, 0.5, 0, 0, 0]
    else:
        assert batch.next_obs[:8, 0].tolist() == [1, 2, 3, 4, 5, 1, 2, 3]
        assert batch.discount[:8].tolist() == [0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0]


@scripts()
def test_termination_at_the_time_limit_is_termination(script, tmp_path, monkeypatch):
    flags = "--env-id Counter-v0 --gamma 0.5 --max-episode-steps 3"
    batch = everything(buffer_after_training(script, tmp_path, monkeypatch, flags))
    assert batch.discount[[2, 5]].tolist() == [0.5, 0]


@scripts(*N_STEP)
def test_n_step_window_stops_at_truncation(script):
    buffer = make_buffer(script)
    play(buffer, [1, 2], terminated=False)
    buffer.end_episode()
    play(buffer, [100, 100], terminated=False)
    batch = everything(buffer)
    assert (batch.reward[:2].tolist(), batch.discount[:2].tolist()) == ([2, 2], [0.25, 0.5])


@scripts(*N_STEP)
def test_n_step_keeps_the_tail_of_an_episode(script):
    buffer = make_buffer(script)
    play(buffer, [1, 2, 4, 8], terminated=True)
    batch = everything(buffer)
    assert (batch.reward.tolist(), batch.discount.tolist()) == ([3, 6, 8, 8], [0.125, 0, 0, 0])


@scripts()
@pytest.mark.parametrize("depth", [1, 4])
@given(
    episodes=st.lists(st.tuples(st.lists(st.integers(-4, 4), min_size=1, max_size=12), st.booleans()), min_size=1),
    capacity=st.integers(4, 15),
    n=st.integers(1, 4),
)
def test_a_wrapped_buffer_equals_a_plain_list(script, depth, episodes, capacity, n):
    n = n if script.SCRIPT in N_STEP else 1
    flags = f"--buffer-size {capacity}" + f" --n-step {n}" * (script.SCRIPT in N_STEP)
    buffer, plain = make_buffer(script, flags, "atari" if depth == 4 else ""), []
    for number, (rewards, terminated) in enumerate(episodes):
        seen = play(buffer, rewards, terminated, 100 * number, depth)
        getattr(buffer, "end_episode", lambda: None)()
        for t in range(len(rewards)):
            end = min(t + n, len(rewards))
            total = sum(0.5**k * reward for k, reward in enumerate(rewards[t:end]))
            discount = 0 if terminated and end == len(rewards) else 0.5 ** (end - t)
            plain.append((seen[t].tolist(), t % 3, total, discount, seen[end].tolist()))
        assert sorted(zip(*(part.tolist() for part in everything(buffer)), strict=True)) == sorted(plain[-capacity:])


@scripts()
def test_frames_are_stored_once(script):
    buffer = make_buffer(script, "--buffer-size 100", "atari")
    for _ in range(50):
        play(buffer, [0] * 50, terminated=False, depth=4)
    assert sum(map(len, buffer.observations.state_dict()["frames"])) <= 110


@scripts()
def test_draws_cover_what_is_stored_and_nothing_else(script):
    env, args, _ = build(script, "--env-id Counter-v0")
    buffer = script.ReplayBuffer(env, args)
    play(buffer, [0] * 40, terminated=False)
    assert len(buffer.draw(32)) == 32
    assert set(buffer.draw(4000)) == set(range(40))
