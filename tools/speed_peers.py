"""Train a library peer with the settings that tools/speed.py gives our scripts, and log its clock to TensorBoard."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np


class Clocked(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        from torch.utils.tensorboard import SummaryWriter

        super().__init__(env)
        self.writer, self.steps = SummaryWriter("runs"), 0

    def step(self, action: Any) -> Any:
        self.steps += 1
        if self.steps % 200 == 0:
            self.writer.add_scalar("clock", 0, self.steps)
        return self.env.step(action)

    def close(self) -> None:
        self.writer.close()


def stable_baselines3(args: argparse.Namespace) -> None:
    from stable_baselines3 import DQN

    with Clocked(gym.make(args.env_id)) as env:
        DQN(
            "MlpPolicy",
            env,
            args.learning_rate,
            args.buffer_size,
            args.learning_starts,
            args.batch_size,
            train_freq=args.train_frequency,
            target_update_interval=args.target_network_frequency,
            exploration_initial_eps=args.start_e,
            exploration_final_eps=args.end_e,
            policy_kwargs={"net_arch": args.hidden_sizes},
            device="cpu",
        ).learn(args.total_timesteps)


def tianshou(args: argparse.Namespace) -> None:
    """Its Rainbow on a network of rainbow.py's shape, driven directly, without its trainer's overhead."""
    import torch
    from tianshou.algorithm import RainbowDQN
    from tianshou.algorithm.modelfree.c51 import C51Policy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, PrioritizedVectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.discrete import NoisyLinear
    from tianshou.utils.torch_utils import policy_within_training_step, torch_train_mode
    from torch import nn

    if minatar := args.env_id.startswith("MinAtar"):
        from minatar.gym import register_envs

        register_envs()
    env: Any = Clocked(gym.make(args.env_id))
    inputs, actions, hidden = env.observation_space.shape[-1], int(env.action_space.n), args.hidden_sizes[-1]

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            width = 16 * 8 * 8 if minatar else args.hidden_sizes[0]
            self.torso = nn.Conv2d(inputs, 16, 3) if minatar else nn.Linear(inputs, width)
            self.value, self.advantage = (
                nn.Sequential(NoisyLinear(width, hidden), nn.ReLU(), NoisyLinear(hidden, 51 * n)) for n in (1, actions)
            )

        def forward(self, obs: np.ndarray, state: None = None, info: None = None) -> tuple[torch.Tensor, None]:
            x = torch.as_tensor(obs, dtype=torch.float32)
            x = self.torso(x.permute(0, 3, 1, 2) if minatar else x).relu().flatten(1)
            advantage = self.advantage(x).view(-1, actions, 51)
            return (self.value(x)[:, None] + advantage - advantage.mean(1, keepdim=True)).softmax(2), state

    policy = C51Policy(Network(), env.action_space, v_min=0, v_max=100)
    agent = RainbowDQN(
        policy=policy,
        optim=AdamOptimizerFactory(lr=args.learning_rate),
        n_step_return_horizon=3,
        target_update_freq=args.target_network_frequency // args.train_frequency,
    )
    buffer = PrioritizedVectorReplayBuffer(args.buffer_size, 1, alpha=0.6, beta=0.4)
    collector = Collector(agent, DummyVectorEnv([lambda: env]), buffer)
    collector.collect(n_step=args.learning_starts, reset_before_collect=True)
    with env, policy_within_training_step(policy), torch_train_mode(agent):
        while env.steps < args.total_timesteps:
            collector.collect(n_step=args.train_frequency)
            agent.update(buffer, args.batch_size)


def rejax(args: argparse.Namespace) -> None:
    """Its whole training is one compiled call, so it trains afresh again and again, for 3,000 updates and with no
    warm-up. One update follows a step of --train-frequency environments, which is how it sets that rate."""
    import time

    import jax
    from rejax import DQN
    from tensorboard.summary import Writer

    steps = 3000 * args.train_frequency
    agent = DQN.create(
        env=args.env_id,
        agent_kwargs={"activation": "relu"},
        num_envs=args.train_frequency,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        buffer_size=args.buffer_size,
        fill_buffer=0,
        batch_size=args.batch_size,
        learning_rate=args.learning_rate,
        target_update_freq=args.target_network_frequency,
        eps_start=args.start_e,
        eps_end=args.end_e,
        ddqn=False,
    )
    network = agent.agent.clone(hidden_layer_sizes=tuple(args.hidden_sizes))
    train, writer = jax.jit(agent.replace(agent=network, eval_callback=lambda *_: 0).train), Writer("runs")
    for step in range(steps, args.total_timesteps, steps):
        jax.block_until_ready(train(jax.random.PRNGKey(step)))
        writer.add_scalar("clock", 0.0, step, wall_time=time.time())
    writer.close()


def main() -> None:
    peers = {peer.__name__: peer for peer in (stable_baselines3, tianshou, rejax)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("--env-id")
    parser.add_argument("--hidden-sizes", type=int, nargs="+")
    for name in ("total-timesteps", "learning-starts", "buffer-size", "batch-size", "train-frequency"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--target-network-frequency", type=int)
    for name in ("learning-rate", "start-e", "end-e"):
        parser.add_argument(f"--{name}", type=float)
    args = parser.parse_args()
    peers[args.peer](args)


if __name__ == "__main__":
    main()
