"""Tiny environments whose true values can be worked out by hand."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def registered(limit=None):
    def register(task):
        gym.register(f"{task.__name__}-v0", task, max_episode_steps=limit, disable_env_checker=True)
        return task

    return register


class Task(gym.Env):
    """Counts its steps in `t`. `move` gives (observation, reward, terminated)."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.start(), {}

    def start(self):
        return 0

    def step(self, action):
        assert action in self.action_space
        self.t += 1
        return *self.move(action), False, {}


@registered()
class Fork(Task):
    """Action 0 takes 0.5 and ends. Action 1 enters a corridor that pays 1 on each of four more steps."""

    def move(self, action):
        if self.t == 1:
            return (1, 0.0, False) if action else (0, 0.5, True)
        return self.t % 5, 1.0, self.t == 5


@registered()
class LateChoice(Task):
    """The second step pays 2 for action 1 and nothing for action 0."""

    def move(self, action):
        return 1, 2.0 * action * (self.t == 2), self.t == 2


@registered()
class Endless(Task):
    def __init__(self, reward=1.0):
        self.reward = reward

    def move(self, action):
        return 0, self.reward, False


@registered()
class Coin(Task):
    """Pays 1 three times in four, and -1 otherwise."""

    def move(self, action):
        return 0, 1.0 if self.np_random.random() < 0.75 else -1.0, True


@registered()
class Casino(Task):
    """Leads to twenty fair bets. Every true value is 0, but some bet always looks good."""

    action_space = spaces.Discrete(20)

    def move(self, action):
        return 1, self.np_random.normal() * (self.t == 2), self.t == 2


@registered(limit=5)
class Counter(Task):
    """Shows the step count in one array that it changes in place. Every other episode terminates after 3 steps."""

    observation_space, episodes = spaces.Box(-np.inf, np.inf, (1,)), 0

    def start(self):
        self.array, self.episodes = np.zeros(1, np.float32), self.episodes + 1
        return self.array

    def move(self, action):
        self.array += 1
        return self.array, 1.0, self.t == 3 and self.episodes % 2 == 0


@registered(limit=10)
class Faulty(Task):
    """Goes wrong on its 55th step."""

    observation_space, steps = spaces.Box(-np.inf, np.inf, (1,)), 0

    def __init__(self, fault):
        self.fault = fault
        if fault == "init":
            raise TypeError("the user's own bug")

    def start(self):
        return [0.0]

    def move(self, action):
        self.steps += 1
        fault = self.fault if self.steps == 55 else None
        if fault == "exception":
            raise FloatingPointError("the user's own bug")
        reward = {"reward": np.nan, "infinite": -np.inf, "huge": 1e30}.get(fault, 0.0)
        return [np.inf if fault == "observation" else 0.0], reward, False


SPACES = {
    "scalar": spaces.Box(0, 10, ()),
    "doubles": spaces.Box(-3, 5, (2, 3), np.float64),
    "integers": spaces.Box(0, 9, (4,), np.int64),
    "four-axes": spaces.Box(0, 1, (2, 2, 2, 2)),
    "discrete": spaces.Discrete(3, start=-1),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "multi-binary": spaces.MultiBinary(4),
    "tuple": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 4, (2,))]),
    "dict": spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(-np.inf, np.inf, (2,))),
    "bytes": spaces.Box(0, 255, (40, 48, 3), np.uint8),
    "small-bytes": spaces.Box(0, 1, (7, 7, 2), np.uint8),
    "floats": spaces.Box(0, 1, (3, 8, 12)),
    "floats-to-255": spaces.Box(0, 255, (8, 8, 12)),
    "many-channels": spaces.Box(0, 1, (10, 20, 12)),
    "booleans": spaces.Box(0, 1, (6, 9), bool),
    "large": spaces.Box(0, 255, (300, 400, 3), np.uint8),
    "mixed-bounds": spaces.Box(np.float32([-2, 0, -3e38, 5]), np.float32([6, 1, 3e38, 5])),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
}


@registered(limit=10)
class Spaces(Task):
    """Random observations of a named space, with actions that start at 5."""

    action_space = spaces.Discrete(3, start=5)

    def __init__(self, space):
        self.observation_space = SPACES[space]

    def start(self):
        return self.observation_space.sample()

    def move(self, action):
        return self.start(), float(action == 7), False


def scaled_cartpole(scale):
    return gym.wrappers.TransformReward(gym.envs.registration.load_env_creator(CARTPOLE)(), lambda r: r * scale)


CARTPOLE = gym.spec("CartPole-v1").entry_point
gym.register("Pole-v0", scaled_cartpole, max_episode_steps=500)
