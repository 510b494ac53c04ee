# /// script
# requires-python = ">=3.14"
# dependencies = ["torch>=2.11", "gymnasium>=1.1", "numpy>=2.4", "tyro>=1.0", "tensorboard>=2.18", "tqdm>=4.66"]
# ///
"""Noisy Nets: explore by shaking the weights instead of by taking random actions.

Epsilon-greedy dithers alike in every state, on a schedule set by hand. Noise in the weights changes the policy in a
way that depends on the state, and its scale sigma is learned with the rest:

    y = (mu_w + sigma_w * noise_w) x + (mu_b + sigma_b * noise_b)

Fortunato et al. (2018), Noisy networks for exploration, https://arxiv.org/abs/1706.10295

    python noisy_dqn.py --seed 3
"""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NoReturn

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class Args:
    """The defaults here are CartPole's. PRESETS, below the banner, holds those for other tasks."""

    env_id: str = "CartPole-v1"  # any Gymnasium id with Discrete actions, or my_module:MyEnv-v0
    env_kwargs: Json = None  # arguments for the environment, such as '{"is_slippery": false}'
    max_episode_steps: AutoCount = "auto"  # time limit; auto is the environment's own, or 10,000 if it has none
    scale_obs: bool = True  # scale vector observations by their bounds to [-1, 1]
    preset: Preset = "auto"  # a named set of defaults, such as atari-100k; auto picks it by --env-id
    seed: Whole = 1  # seeds the weights, exploration, replay and every episode
    total_timesteps: Count = 50_000  # environment steps to train for
    learning_rate: Positive = 2e-3  # Adam's step size
    anneal_lr: bool = True  # lower the learning rate in a straight line to 0
    adam_eps: Positive = 1e-8  # Adam's epsilon
    max_grad_norm: NonNegative = 0.0  # longer gradients are scaled down to this norm; 0 never clips
    gamma: Fraction = 0.99  # discount factor
    batch_size: Count = 128  # transitions in each update
    buffer_size: Count = 10_000  # transitions kept for replay
    learning_starts: Whole = 1_000  # steps of warm-up before the first update
    train_frequency: Count = 4  # steps between updates
    target_network_frequency: Count = 50  # steps between syncs of the target network; 1 by default if --tau is below 1
    tau: Rate = 1.0  # how far a sync moves the target network: 1 copies, less is a soft update
    hidden_sizes: tuple[Count, ...] = (64, 64)  # widths of the hidden layers
    layer_norm: bool = True  # normalise each hidden layer
    torso: Torso = "auto"  # convolutions before the hidden layers; auto fits them to the observation
    eval_frequency: Whole = 10_000  # steps between evaluations; 0 evaluates only at the end
    eval_episodes: Count = 10  # episodes in each evaluation
    eval_epsilon: Fraction = 0.0  # chance of a random action in evaluation
    exp_name: str = Path(__file__).stem  # the method's name in run folders and reports
    run_dir: str = "auto"  # where the run is written; auto is a new folder in runs/
    checkpoint_seconds: NonNegative = 120.0  # save at the first episode end after this many seconds
    resume: str | None = None  # continue the run in this folder, with its own settings
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"  # auto takes a CUDA GPU only for a large network
    threads: Count = 1  # CPU threads; more help only a large network
    compile: bool = False  # torch.compile the loss; on a CPU it pays only on long C51 and Rainbow runs
    loss: Literal["mse", "huber"] = "mse"  # penalty on the TD error
    noisy_std: Positive = 0.5  # sigma0, the noise's scale at the start
    noise_resample: Literal["step", "episode"] = "step"  # how often the agent draws the noise that it acts with

    def conflicts(self, given: set[str]) -> Iterator[str]:
        """Name the settings that cannot hold together. `given` are those that differ from their defaults."""
        if self.learning_starts >= self.total_timesteps - self.total_timesteps % self.train_frequency:
            yield "the run would end before its first update: lower --learning-starts or raise --total-timesteps"
        if "target_network_frequency" in given and self.target_network_frequency > self.total_timesteps:
            yield "the target network would never sync: lower --target-network-frequency"
        if not self.hidden_sizes:
            yield "--hidden-sizes needs at least one width"
        if self.batch_size > self.buffer_size:
            yield "--batch-size must not exceed --buffer-size"


class NoisyLinear(nn.Linear):
    """A linear layer whose weights are mu + sigma * noise. It learns both; nn.Linear's weight and bias are mu."""

    def __init__(self, inputs: int, outputs: int, std: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), std / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), std / math.sqrt(inputs)))
        # Factorised: inputs + outputs random numbers serve for inputs * outputs weights.
        self.noise_in = nn.Buffer(torch.zeros(inputs), persistent=False)
        self.noise_out = nn.Buffer(torch.zeros(outputs), persistent=False)
        self.small_batch = 32 if inputs * outputs > 250_000 else 1  # measured; it changes only the speed

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:  # evaluation
            return super().forward(x)
        if len(x) > self.small_batch:
            weight = self.weight.addcmul(self.weight_sigma, self.noise_out.outer(self.noise_in))  # mu + sigma * noise
            return F.linear(x, weight, self.bias.addcmul(self.bias_sigma, self.noise_out))
        # The same sum, rearranged: to act, or for a small batch, building the weights costs more than using them.
        spread = F.linear(x * self.noise_in, self.weight_sigma, self.bias_sigma)
        return super().forward(x).addcmul(spread, self.noise_out)


def noise_of(network: nn.Module) -> Tensor:
    """All the layers' noise as one vector: writing to it sets the network's noise."""
    return flatten(*(noise for name, noise in network.named_buffers() if "noise" in name))


def draw_noise(rng: np.random.Generator, size: int) -> Tensor:
    """The paper's f(x) = sign(x) * sqrt(|x|), for normal x. A weight's noise is the product of two of these."""
    x = rng.standard_normal(size, np.float32)
    return torch.from_numpy(np.copysign(np.sqrt(np.abs(x)), x))


class QNetwork(nn.Module):
    """Q(s, a) for every action at once."""

    def __init__(self, env: Env, args: Args) -> None:
        super().__init__()
        self.torso, width = make_torso(env, args)  # everything before the last hidden layer
        self.head = make_head(width, env.n_actions, args)

    def forward(self, obs: Tensor) -> Tensor:
        return self.head(self.torso(obs))  # (batch, actions)


def make_head(inputs: int, outputs: int, args: Args) -> nn.Module:
    """The last hidden layer and the output layer."""
    hidden = args.hidden_sizes[-1]
    first, last = NoisyLinear(inputs, hidden, args.noisy_std), NoisyLinear(hidden, outputs, args.noisy_std)
    return nn.Sequential(first, *activation(hidden, args), last)


def activation(width: int, args: Args) -> list[nn.Module]:
    return [nn.LayerNorm(width), nn.ReLU(inplace=True)] if args.layer_norm else [nn.ReLU(inplace=True)]


class Batch(NamedTuple):
    obs: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor  # the weight of next_obs's value in the target
    next_obs: Tensor


class ReplayBuffer:
    """The latest transitions, in a ring. Each names its two observations by their handles in `observations`."""

    saved = ("observations", "transitions", "added", "rng")  # what a checkpoint keeps

    def __init__(self, env: Env, args: Args) -> None:
        self.args = args
        self.observations = Observations(env, args.buffer_size)
        self.transitions = np.zeros(args.buffer_size, TRANSITION)
        self.added = 0
        self.rng = np.random.default_rng(make_seed(args.seed, "replay"))

    def __len__(self) -> int:
        return min(self.added, self.args.buffer_size)

    def add(self, obs: np.ndarray, action: int, reward: float, next_obs: np.ndarray, terminated: bool) -> None:
        handle, next_handle = self.observations.add(obs, next_obs)
        # A time limit stops the episode, not the task: only termination cuts the bootstrap.
        discount = 0.0 if terminated else self.args.gamma
        index = self.added % self.args.buffer_size
        self.transitions[index] = handle, action, reward, discount, next_handle
        self.added += 1

    def draw(self, batch_size: int) -> np.ndarray:
        """Indices of transitions, all equally likely."""
        return (self.rng.random(batch_size) * len(self)).astype(int)

    def read(self, indices: np.ndarray) -> Batch:
        rows = self.transitions.take(indices)
        obs, next_obs = self.observations[rows["obs"]], self.observations[rows["next_obs"]]
        return Batch(*to_tensors(self.args.device, obs, rows["action"], rows["reward"], rows["discount"], next_obs))


@torch.no_grad()
def compute_target(online: QNetwork, target: QNetwork, batch: Batch) -> Tensor:
    """y = r + discount * Q_target(s', a'), where a' is the best next action."""
    next_q = target(batch.next_obs)
    # The target network both picks the next action and values it.
    next_action = next_q.argmax(dim=1)
    return batch.reward + batch.discount * pick(next_q, next_action)


def compute_loss(online: QNetwork, target: QNetwork, batch: Batch, args: Args) -> Tensor:
    """(y - Q(s, a))^2, or its Huber form, for each transition."""
    y = compute_target(online, target, batch)
    q = pick(online(batch.obs), batch.action)
    penalty = F.huber_loss if args.loss == "huber" else F.mse_loss
    return penalty(q, y, reduction="none")


def pick(q: Tensor, action: Tensor) -> Tensor:
    """q[i, action[i]] for each row i."""
    return q.gather(1, action.unsqueeze(1)).squeeze(1)


def greedy_action(network: nn.Module, obs: np.ndarray, device: str) -> int:
    with torch.inference_mode():
        return int(network(*to_tensors(device, obs[None])).argmax())


def train(args: Args) -> dict[str, Any]:
    env, args = set_up(args)
    online = QNetwork(env, args).to(args.device)
    target = copy.deepcopy(online)
    online_weights, target_weights = streamline(online), streamline(target)  # as one vector each; hooks are off
    online_noise, target_noise = noise_of(online), noise_of(target)
    optimizer = Adam(online, online_weights, args)  # it also clips the gradient and anneals the rate
    loss_fn = torch.compile(compute_loss, mode="reduce-overhead") if args.compile else compute_loss
    buffer = ReplayBuffer(env, args)
    rng = np.random.default_rng(make_seed(args.seed, "explore"))
    done = True  # so that the first step resets

    with Run(args, online=online, target=target, optimizer=optimizer, buffer=buffer, rng=rng) as run:
        for step in run.steps():  # 1, 2, ... total_timesteps, or onwards from a checkpoint
            if done:
                obs, _ = env.reset(seed=make_seed(args.seed, "train", run.episodes))

            # Act.
            if done or args.noise_resample == "step":  # done: a new episode has begun
                acting_noise = draw_noise(rng, len(online_noise))
            online_noise.copy_(acting_noise)
            explore = step <= args.learning_starts  # an untrained network's noise may never try some actions
            action = int(rng.integers(env.n_actions)) if explore else greedy_action(online, obs, args.device)

            # Step and store.
            next_obs, reward, terminated, truncated, info = env.step(action)
            done = terminated or truncated
            terminated = terminated or info["life_lost"]  # on Atari a lost life cuts the bootstrap too
            buffer.add(obs, action, reward, next_obs, terminated)
            obs = next_obs

            # Learn.
            if step > args.learning_starts and step % args.train_frequency == 0:
                indices = buffer.draw(args.batch_size)
                batch = buffer.read(indices)
                online_noise.copy_(draw_noise(rng, len(online_noise)))
                target_noise.copy_(draw_noise(rng, len(target_noise)))
                loss = loss_fn(online, target, batch, args).mean()
                optimizer.minimize(loss, step)

                if step % (100 * args.train_frequency) == 0:
                    run.log("losses/td_loss", loss)
                    run.log("losses/q_values", online(batch.obs).gather(1, batch.action[:, None]).mean())
                    sigmas = [p.flatten() for name, p in online.named_parameters() if "sigma" in name]
                    run.log("noisy/sigma", torch.cat(sigmas).abs().mean())

            # Sync: target += tau * (online - target).
            if step % args.target_network_frequency == 0:
                target_weights.lerp_(online_weights, args.tau)

            run.end_step(done, info)  # logs, evaluates and saves when they are due
        return run.finish()


# ======================================================================================================================
# Plumbing. The algorithm ends here. What follows is the same in all eight scripts, but for SCRIPT and IDEA_PRESETS.
# ======================================================================================================================

# ruff: noqa: E402
import importlib
import json
import os
import random
import re
import shlex
import sys
import time
import warnings

import tyro
from torch.optim.adam import adam
from torch.utils.tensorboard import SummaryWriter, summary
from tqdm import tqdm

SCRIPT, FORMAT_VERSION = "noisy_dqn", 1
# fmt: off
# A preset is the defaults for one kind of task, where they differ from those in Args. A flag beats both.
VECTOR = dict(total_timesteps=100_000, learning_rate=1e-3, batch_size=64, buffer_size=100_000, hidden_sizes=(128, 128),
              target_network_frequency=250, eval_episodes=20)
ATARI = dict(anneal_lr=False, adam_eps=1.5e-4, max_grad_norm=10.0, batch_size=32, layer_norm=False, eval_epsilon=0.001)
PRESETS: dict[str, dict[str, Any]] = {
    "cartpole": {},
    "acrobot": VECTOR | dict(learning_rate=2e-3, batch_size=128, buffer_size=20_000, hidden_sizes=(64, 64)),
    "mountaincar": VECTOR | dict(total_timesteps=120_000, buffer_size=30_000, hidden_sizes=(64, 64),
                                 target_network_frequency=100),
    "lunarlander": VECTOR | dict(total_timesteps=150_000, learning_rate=2e-3, buffer_size=50_000, scale_obs=False,
                                 target_network_frequency=40, eval_frequency=25_000),
    "taxi": VECTOR | dict(total_timesteps=180_000, learning_starts=80_000, learning_rate=2e-3, gamma=0.95,
                          batch_size=128, hidden_sizes=(64, 64), target_network_frequency=100),
    "vector": VECTOR | dict(learning_rate=2e-3, batch_size=128, target_network_frequency=100),
    "image": VECTOR | dict(learning_rate=5e-4, batch_size=32, hidden_sizes=(256,), checkpoint_seconds=600.0),
    "minatar": VECTOR | dict(total_timesteps=500_000, learning_rate=5e-4, adam_eps=3.125e-4, batch_size=32,
                             hidden_sizes=(128,), target_network_frequency=1_000, eval_frequency=50_000),
    "atari": ATARI | dict(total_timesteps=10_000_000, learning_rate=6.25e-5, buffer_size=1_000_000, hidden_sizes=(512,),
                          learning_starts=20_000, target_network_frequency=8_000, eval_frequency=250_000,
                          checkpoint_seconds=1_800.0),
    "atari-100k": ATARI | dict(total_timesteps=100_000, learning_rate=1e-4, buffer_size=100_000, hidden_sizes=(256,),
                               learning_starts=1_600, target_network_frequency=2_000, eval_frequency=20_000,
                               checkpoint_seconds=300.0, train_frequency=1, torso="data-efficient"),
}
IDEA_PRESETS: list[tuple[str, dict[str, Any]]] = [
    ("mountaincar", dict(noise_resample="episode")),
    ("lunarlander atari-100k", dict(noisy_std=0.1)),
]
ENV_IDS = {"cartpole": "CartPole", "acrobot": "Acrobot", "mountaincar": "MountainCar", "lunarlander": "LunarLander",
           "taxi": "Taxi", "minatar": "MinAtar/.+", "atari": r"ALE/.+|\w+NoFrameskip"}
TORSOS = {"minatar": [(16, 3, 1)], "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],  # (channels, kernel, stride)
          "data-efficient": [(32, 5, 5), (64, 5, 5)]}
# fmt: on
TRANSITION = np.dtype([("obs", "i8"), ("action", "i8"), ("reward", "f4"), ("discount", "f4"), ("next_obs", "i8")])
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else sys.maxsize


def rule(name: str, demand: str, holds: Callable[[Any], bool]) -> Any:
    """Tell tyro how to read and check one type of flag. An INT may be typed as 1e5."""

    def read(words: list[str]) -> Any:
        if words == ["auto"] and name.endswith("auto"):
            return "auto"
        if not holds(value := json.loads(words[0]) if name == "JSON" else float(words[0])):
            raise ValueError(f"must be {demand}, not {words[0]}")
        return int(value) if name.startswith("INT") else value

    return tyro.constructors.PrimitiveConstructorSpec(1, name, read, lambda _: True, lambda value: [str(value)])


Count = Annotated[int, rule("INT", "a whole number from 1 to 1e15", lambda x: 1 <= x <= 1e15 and x % 1 == 0)]
Whole = Annotated[int, rule("INT", "a whole number from 0 to 1e15", lambda x: 0 <= x <= 1e15 and x % 1 == 0)]
Positive = Annotated[float, rule("FLOAT", "finite and above 0", lambda x: 0 < x < math.inf)]
NonNegative = Annotated[float, rule("FLOAT", "finite and 0 or more", lambda x: 0 <= x < math.inf)]
Fraction = Annotated[float, rule("FLOAT", "from 0 to 1", lambda x: 0 <= x <= 1)]
Rate = Annotated[float, rule("FLOAT", "above 0 and at most 1", lambda x: 0 < x <= 1)]
AutoCount = Annotated[Any, rule("INT|auto", "a whole number, 1 or more", lambda x: x >= 1 and x % 1 == 0)]
AutoFloat = Annotated[Any, rule("FLOAT|auto", "finite", math.isfinite)]
Json = Annotated[dict | None, rule("JSON", "a JSON object, in braces", lambda x: isinstance(x, dict))]
Preset = Literal[("auto", *PRESETS)]  # type: ignore[valid-type]
Torso = Literal[("auto", "none", *TORSOS)]  # type: ignore[valid-type]


def refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    raise SystemExit(2)


def parse_args(argv: list[str] | None = None) -> Args:
    """Parse once to learn which defaults apply, a preset's or a resumed run's, then again on top of them."""
    first, _ = tyro.cli(Args, args=argv, add_help=False, return_unknown_args=True)
    if first.resume is not None:
        defaults = read_config(Path(first.resume))
    else:
        preset = family(first.env_id) if first.preset == "auto" else first.preset
        preset = preset or ("image" if len(make_env(first).shape) == 3 else "vector")
        if preset.startswith("atari") and family(first.env_id) != "atari":
            refuse(f"--preset {preset} needs an Atari game, such as --env-id ALE/RoadRunner-v5")
        ideas = {key: value for name, row in IDEA_PRESETS if preset in name.split() for key, value in row.items()}
        defaults = Args(preset=preset, **PRESETS[preset] | ideas)
        defaults.target_network_frequency = 1 if first.tau < 1 else defaults.target_network_frequency
    args = tyro.cli(Args, args=argv, default=defaults, description=__doc__)
    given = {name for name, value in asdict(args).items() if value != getattr(defaults, name)}
    if args.resume is not None and (fixed := given - {"resume", "device", "threads", "checkpoint_seconds"}):
        refuse(f"--resume keeps the run's settings: drop --{min(fixed).replace('_', '-')}, or start a new run")
    if args.resume is not None and Path(args.resume, "result.json").exists():
        print(f"{args.resume} is finished: there is nothing to resume.")
        raise SystemExit(0)
    for conflict in args.conflicts(given):
        refuse(conflict)
    return replace(args, preset=defaults.preset)


def family(env_id: str) -> str:
    return next((name for name, ids in ENV_IDS.items() if re.fullmatch(rf"(.*:)?({ids})(-v\d)?", env_id)), "")


def make_seed(seed: int, purpose: str, index: int = 0) -> int:
    """A seed of its own for each use, so that drawing more for one never shifts another."""
    return random.Random(f"{seed} {purpose} {index}").getrandbits(32)


def set_up(args: Args) -> tuple[Env, Args]:
    """Seed the global generators, make the environment, and settle what was left on auto."""
    for seed_with in (torch.manual_seed, random.seed, np.random.seed):
        seed_with(make_seed(args.seed, "global"))
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)  # Adam's averages for dead units decay into denormals, which are slow
    torch.autograd.set_multithreading_enabled(False)  # one device needs no hand-over to autograd's threads
    np.empty(31 * 2**20, np.uint8)  # for speed: once it has freed a block this large, glibc reuses big tensors' memory
    env = make_env(args)
    args = replace(args, max_episode_steps=env.get_wrapper_attr("_max_episode_steps"))
    if args.torso == "auto":
        args.torso = "none" if len(env.shape) == 1 else "minatar" if min(env.shape[1:]) < 36 else "nature"
    if args.device == "auto":
        work = max(args.batch_size, 128) * math.prod(args.hidden_sizes[-2:])  # a smaller batch saves little
        large = work > 3e7 or args.torso in ("nature", "data-efficient")
        args.device = "cuda" if large and torch.cuda.is_available() else "cpu"
    if not torch.get_device_module(args.device).is_available():
        refuse(f"--device {args.device} is not available on this machine; use --device auto")
    return env, args


def make_env(args: Args, **options: Any) -> Env:
    kind, kwargs = family(args.env_id), args.env_kwargs or {}
    module, _, env_id = args.env_id.rpartition(":")
    module = module.removesuffix(".py").removeprefix("./").replace("/", ".").lstrip(".")  # it may be typed as a path
    optional = {"atari": ("ale_py", "ale-py opencv-python-headless"), "minatar": ("minatar.gym", "MinAtar")}
    optional["lunarlander"] = "Box2D", "swig pygame-ce && pip install --no-build-isolation box2d-py"
    module, package = optional.get(kind, (module, "it, or run from the folder that holds it"))
    sys.path.append(os.getcwd())
    try:
        importlib.import_module(module or "gymnasium")  # which registers its environments
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # the module is there, and one of its own imports failed
            raise
        refuse(f"--env-id {args.env_id} needs the module {module}: pip install {package}")
    if kind == "minatar" and "MinAtar/Breakout-v0" not in gym.registry:
        importlib.import_module(module).register_envs()
        warnings.filterwarnings("ignore", ".*MinAtar.* is out of date")  # v0 is the published version, not an old one
    if kind == "atari":  # no sticky actions, as in the papers; AtariPreprocessing skips the frames
        options, kwargs = options | dict(frameskip=1, obs_type="grayscale"), {"repeat_action_probability": 0.0} | kwargs
    try:
        env = gym.make(env_id, max_episode_steps=-1, **options, **kwargs)
        limit = gym.spec(env.unwrapped.spec.id).max_episode_steps or (27_000 if kind == "atari" else 10_000)  # type: ignore[union-attr]
        if kind == "atari":
            noops = 30 if "NOOP" in env.get_wrapper_attr("get_action_meanings")() else 0  # Backgammon has none
            env = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env, noops), 4)
    except gym.error.Error as error:
        refuse(f"--env-id {args.env_id}: {error}")
    except TypeError as error:
        if any(f"keyword argument '{key}'" in str(error) for key in kwargs):
            refuse(f"--env-kwargs: {error.__cause__ or error}")
        raise
    if not isinstance(env.action_space, gym.spaces.Discrete):
        what = "continuous actions," if isinstance(env.action_space, gym.spaces.Box) else "the actions"
        refuse(f"{args.env_id} has {what} {env.action_space}; DQN needs a Discrete action space.")
    if not env.observation_space.is_np_flattenable:
        refuse(f"{args.env_id} has observations of no fixed size, {env.observation_space}; wrap it to give them one.")
    env = env if isinstance(env.observation_space, gym.spaces.Box) else gym.wrappers.FlattenObservation(env)
    env = gym.wrappers.TimeLimit(env, limit if args.max_episode_steps == "auto" else args.max_episode_steps)
    return Env(env, kind, args.scale_obs)


class Env(gym.Wrapper):
    """The task as the agent sees it: actions from 0, and checked, scaled vectors or channels-first images."""

    def __init__(self, env: Any, kind: str, scale: bool) -> None:
        super().__init__(env)
        self.kind, self.n_actions, self.first_action = kind, int(env.action_space.n), int(env.action_space.start)
        space, self.action_space = env.observation_space, gym.spaces.Discrete(self.n_actions)
        a, b, c = self.raw_shape = (*space.shape, 1)[:3] if len(space.shape) in (2, 3) else (1, 1, 1)
        self.channels_last = a == b or not (b == c or a <= 4 < c)  # unless the shape is like (4, 84, 84) or (3, 60, 80)
        image = (c, a, b) if self.channels_last else (a, b, c)
        self.shape = image if min(image[1:]) >= 5 else (math.prod(space.shape),)
        low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
        bounded = (low > -1e6) & (high < 1e6) & (low < high)  # a huge bound stands for none
        bounded &= scale or self.shape == image
        low, high = np.where(bounded & ((low != 0) | (high != 1)), [low, high], [[-1], [1]])
        if self.shape == image:  # a pixel at 0 stays 0
            low, high = np.array([-1, 1]) * max(-low.min(), high.max())
        self.middle, self.radius = np.array([high + low, high - low], np.float32) / 2  # view maps these to [-1, 1]
        compact = self.shape == image and (space.dtype == bool or (space.dtype == np.uint8 and high == 255))
        self.dtype = space.dtype if compact else np.dtype(np.float32)  # to_tensors scales compact images
        rewinds = kind == "atari" and not env.unwrapped.ale.getFloat("repeat_action_probability")
        self.base, self.loaded = env.unwrapped, env.unwrapped.clone_state(include_rng=True) if rewinds else None

    def view(self, raw: Any) -> np.ndarray:
        obs = np.array(raw, self.dtype).ravel()  # a copy, since some environments reuse their array
        if self.dtype == np.float32:
            if np.count_nonzero(np.isfinite(obs)) < obs.size:
                sys.exit("error: the environment returned an observation that is NaN or infinite")
            obs = (obs - self.middle) / self.radius
        transposed = self.channels_last and len(self.shape) == 3
        return obs.reshape(self.raw_shape).transpose(2, 0, 1) if transposed else obs.reshape(self.shape)

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        if self.kind == "minatar":
            self.base.game.last_action = 0  # or a sticky action carries over from the last episode
        if self.loaded:  # a seeded reset reloads the game, in 0.1 s. Only sticky actions need that, so rewind it
            self.base.seed_game(options.pop("seed", None))
            self.base.restore_state(self.loaded)
        obs, info = self.env.reset(**options)
        self.score, self.length, self.lives = 0.0, 0, info.get("lives", 0)
        return self.view(obs), info

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, raw_info = self.env.step(action + self.first_action)
        if not math.isfinite(reward := float(reward)):
            sys.exit(f"error: the environment returned a reward of {reward}")
        self.score, self.length = self.score + reward, self.length + 1
        info = {"score": self.score, "length": self.length, "life_lost": False}
        if self.kind == "atari":
            reward, info["life_lost"] = min(max(reward, -1.0), 1.0), raw_info["lives"] < self.lives
            self.lives = raw_info["lives"]
        return self.view(obs), reward, terminated, truncated, info


def to_tensors(device: str, *arrays: np.ndarray) -> Iterator[Tensor]:
    """Images cross to the device as bytes, and become floats there, in the layout that convolves fastest."""
    for array in arrays:
        tensor = torch.from_numpy(array) if device == "cpu" else torch.from_numpy(array).to(device)
        if array.ndim == 4:
            tensor = tensor.to(torch.float32, memory_format=torch.channels_last)
        yield tensor.div_(255) if array.dtype == np.uint8 else tensor


def make_torso(env: Env, args: Args) -> tuple[nn.Module, int]:
    """The convolutions and all hidden layers but the last, and the width of their output."""
    layers: list[nn.Module] = []
    (width, *sides), convolutions = env.shape, list(TORSOS.get(args.torso, []))
    while convolutions or (layers and math.prod(sides) > 256 and min(sides) >= 3):
        channels, kernel, stride = convolutions.pop(0) if convolutions else (width, 3, 2)  # halves a large image
        if min(sides, default=0) < kernel:
            refuse(f"--torso {args.torso} does not fit observations of shape {env.shape}; use --torso auto")
        layers += [nn.Conv2d(width, channels, kernel, stride), nn.ReLU(inplace=True)]
        width, sides = channels, [(side - kernel) // stride + 1 for side in sides]
    if sides:
        layers, width = [*layers, nn.Flatten()], width * math.prod(sides)
    for hidden in args.hidden_sizes[:-1]:
        layers, width = [*layers, nn.Linear(width, hidden), *activation(hidden, args)], hidden
    return nn.Sequential(*layers), width


class Observations:
    """Keeps each frame once, for as long as a transition can refer to it, and stacks Atari's frames on reading."""

    def __init__(self, env: Env, buffer_size: int) -> None:
        self.shape, self.depth = env.shape, 4 if env.kind == "atari" else 1
        self.lifetime, frame_size = buffer_size + self.depth, math.prod(env.shape) // self.depth
        step_bytes = frame_size * env.dtype.itemsize + 120  # the rest is handles, the transition and its priority
        if (needed := self.lifetime * step_bytes) > MEMORY:
            refuse(f"--buffer-size needs {needed / 1e9:,.1f} GB, and this machine has {MEMORY / 1e9:.1f} GB; lower it")
        # An episode has one frame more than it has steps, so twice the rows always do. Unused rows take no memory.
        rows = min(2 * self.lifetime + 2, MEMORY // step_bytes)
        self.frames = np.zeros((rows, frame_size), env.dtype)
        self.stacks = np.zeros((rows, self.depth), np.int64)  # the frames of each observation, if it has several
        self.born = np.zeros(rows, np.int64)  # the step at which each frame was stored
        self.by_age: deque[int] = deque()
        self.step, self.latest = 0, None

    def add(self, obs: np.ndarray, next_obs: Any) -> tuple[int, int]:
        handle = self.by_age[-1] if obs is self.latest else self.store(obs, None)
        self.step, self.latest = self.step + 1, next_obs
        return handle, self.store(next_obs, handle)

    def store(self, obs: np.ndarray, previous: int | None) -> int:
        expired = self.by_age and self.born[self.by_age[0]] < self.step - self.lifetime
        self.by_age.append(handle := self.by_age.popleft() if expired else len(self.by_age))
        self.frames[handle], self.born[handle] = obs.reshape(self.depth, -1)[-1], self.step
        if self.depth > 1:  # an episode's first stack repeats its first frame
            self.stacks[handle] = handle if previous is None else (*self.stacks[previous, 1:], handle)
        return handle

    def __getitem__(self, handles: np.ndarray) -> np.ndarray:
        return self.frames.take(self.stacks[handles] if self.depth > 1 else handles, axis=0).reshape(-1, *self.shape)

    def state_dict(self) -> dict[str, Any]:
        frames, stacks, born = (array[: len(self.by_age)] for array in (self.frames, self.stacks, self.born))
        chunks = np.array_split(frames, 1 + frames.nbytes // 2**26)  # so large that freeing one gives its memory back
        return {"frames": list(map(pack, chunks)), "stacks": pack(stacks), "born": pack(born)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        used = len(born := state["born"].numpy())
        self.stacks[:used], self.born[:used] = state["stacks"].numpy(), born
        self.by_age, self.step = deque(born.argsort(kind="stable").tolist()), int(born.max())
        for chunk in np.array_split(self.frames[:used], len(state["frames"])):
            chunk[:] = state["frames"].pop(0).numpy()  # each is freed once copied, so memory never doubles


def flatten(*tensors: Tensor) -> Tensor:
    """Make the tensors views of one vector, so that work on all of them is one call."""
    vector = nn.utils.parameters_to_vector(tensors).detach()
    nn.utils.vector_to_parameters(vector, tensors)
    return vector


def streamline(network: nn.Module) -> Tensor:
    """Skip nn.Module's attribute search and its hooks, which cost as much as a small layer, and flatten the weights."""
    for module in network.modules():
        vars(module).update(module._parameters | module._buffers | module._modules, _call_impl=module.forward)
    return flatten(*network.parameters())


class Adam:
    """PyTorch's fused Adam on the flat weights, with gradient clipping and the learning rate's decay."""

    saved = ("updates", "exp_avg", "exp_avg_sq")

    def __init__(self, network: nn.Module, weights: Tensor, args: Args) -> None:
        self.args, self.weights, self.parameters = args, weights, list(network.parameters())
        self.exp_avg = {name: torch.zeros_like(p) for name, p in network.named_parameters()}
        self.exp_avg_sq = copy.deepcopy(self.exp_avg)
        self.moments = [flatten(*self.exp_avg.values())], [flatten(*self.exp_avg_sq.values())]
        self.updates, self.gradient = weights.new_zeros(()), torch.zeros_like(weights)

    def minimize(self, loss: Tensor, step: int) -> None:
        args, gradient = self.args, self.gradient
        torch.cat([piece.ravel() for piece in torch.autograd.grad(loss, self.parameters)], out=gradient)
        norm = math.sqrt(gradient.dot(gradient).item())
        if not math.isfinite(loss.item() + norm):
            sys.exit("error: the loss or its gradient is NaN or infinite; lower --learning-rate, or scale the rewards")
        if 0 < args.max_grad_norm < norm:
            gradient.mul_(args.max_grad_norm / norm)
        lr = args.learning_rate * (1 - (step - 1) / args.total_timesteps if args.anneal_lr else 1)
        adam([self.weights], [gradient], *self.moments, [], [self.updates], lr=lr, eps=args.adam_eps, fused=True,
             beta1=0.9, beta2=0.999, weight_decay=0, amsgrad=False, maximize=False)  # fmt: skip


def evaluate(network: nn.Module, env: Env, args: Args) -> dict[str, Any]:
    """Play greedy episodes, and set the value predicted at their first states beside the value collected."""
    network.eval()
    rng, episodes = np.random.default_rng(make_seed(args.seed, "eval-epsilon")), []
    for episode in range(args.eval_episodes):
        obs, _ = env.reset(seed=make_seed(args.seed, "eval", episode))
        done, predicted, collected, weight = False, network(*to_tensors(args.device, obs[None])).max().item(), 0.0, 1.0
        while not done:
            explore = rng.random() < args.eval_epsilon
            action = int(rng.integers(env.n_actions)) if explore else greedy_action(network, obs, args.device)
            obs, reward, terminated, truncated, info = env.step(action)
            collected, weight = collected + weight * reward, 0.0 if info["life_lost"] else weight * args.gamma
            done = terminated or truncated
        episodes.append((info["score"], predicted, collected))
    network.train()
    means = zip(("eval_return", "start_q", "start_discounted_return"), np.mean(episodes, axis=0).tolist(), strict=True)
    return dict(means, eval_returns=[score for score, _, _ in episodes])


def pack(part: Any) -> Any:
    """A part's state as named tensors and plain values, which load without running code."""
    if hasattr(part, "saved"):
        return {name: pack(getattr(part, name)) for name in part.saved}
    if isinstance(part, np.ndarray):
        columns = {name: torch.from_numpy(part[name].copy()) for name in part.dtype.names or ()}
        return columns or torch.from_numpy(part)
    part = part.bit_generator.state if isinstance(part, np.random.Generator) else part
    return part.state_dict() if hasattr(part, "state_dict") else part


def unpack(part: Any, state: Any) -> Any:
    """Undo `pack`, in place wherever the part allows it."""
    if hasattr(part, "saved"):
        vars(part).update({name: unpack(getattr(part, name), state[name]) for name in part.saved})
    elif hasattr(part, "load_state_dict"):
        part.load_state_dict(state)
    elif isinstance(part, np.random.Generator):
        part.bit_generator.state = state
    elif isinstance(state, dict):
        for name in state:
            unpack(part[name], state[name])
    elif isinstance(state, Tensor):
        torch.as_tensor(part).copy_(state)
    return state if isinstance(state, int | float) else part


def write_file(path: Path, content: dict[str, Any]) -> None:
    """Write beside the file, then rename: a crash or a full disk leaves the old file whole."""
    with (partial := path.with_name("unfinished.tmp")).open("wb") as file:
        if path.suffix == ".pt":
            torch.save(content, file)
        else:
            file.write(json.dumps(content, indent=2).encode())
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_file(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, "cpu", weights_only=True) if path.suffix == ".pt" else json.loads(path.read_bytes())
    except Exception as error:  # a damaged file can raise almost anything
        problem = "is cut off or damaged; restore it" if path.exists() else "does not exist; name a run's own folder"
        refuse(f"{path} {problem}, or train afresh ({type(error).__name__})")


def read_config(folder: Path) -> Args:
    config = read_file(folder / "config.json")
    if config.get("format_version") != FORMAT_VERSION:
        refuse(f"{folder} has format_version {config.get('format_version')}, not {FORMAT_VERSION}; upgrade this script")
    if config["script"] != SCRIPT:
        refuse(f"{folder} is a run of {config['script']}.py, not of {SCRIPT}.py; use that script")
    args = Args(**{name: value for name, value in config.items() if name in Args.__dataclass_fields__})
    return replace(args, hidden_sizes=tuple(args.hidden_sizes), run_dir=str(folder))


class Run:
    """A run folder and all that goes into it: settings, logs, evaluations, checkpoints and the result."""

    def __init__(self, args: Args, **parts: Any) -> None:
        self.args, self.network, self.eval_env = args, parts["online"], make_env(args)
        self.step, self.episodes, self.seconds, self.side_seconds = 0, 0, 0.0, 0.0  # side: evaluating and saving
        vars(self).update(parts, saved=("step", "episodes", "seconds", "side_seconds", *parts))
        name = re.sub(r"[^\w.+-]", "_", f"{args.env_id}__{args.exp_name}__{args.seed}__{time.time():.6f}")
        self.folder = folder = Path(f"runs/{name}" if args.run_dir == "auto" else args.run_dir).expanduser()
        versions = {package.__name__: str(package.__version__) for package in (torch, gym, np, tyro)}
        config = dict(asdict(args), script=SCRIPT, format_version=FORMAT_VERSION, versions=versions)
        config["run_dir"] = str(folder)
        self.quoted = shlex.quote(str(folder))
        if not args.resume and os.path.exists(folder / "config.json"):
            refuse(f"{folder} already holds a run: choose another --run-dir, or pass --resume {self.quoted}")
        if args.resume and (folder / "checkpoint.pt").exists():
            unpack(self, read_file(folder / "checkpoint.pt"))
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not args.resume:
                with open(folder / "config.json", "x") as file:
                    json.dump(config, file, indent=2)
            self.writer = SummaryWriter(folder, purge_step=self.step + 1)  # hides what a killed run logged later
        except OSError as error:
            refuse(f"cannot write to {folder} ({error.strerror}); choose another --run-dir")
        settings = {name: value if isinstance(value, int | float) else str(value) for name, value in config.items()}
        for record in summary.hparams(settings, {"eval/episodic_return": 0}):
            self.writer.file_writer.add_summary(record)  # type: ignore[attr-defined]
        self.bar = tqdm(range(self.step + 1, args.total_timesteps + 1), args.env_id, args.total_timesteps, unit="step",
                        initial=self.step, mininterval=0.2 if sys.stderr.isatty() else 30)  # fmt: skip
        self.began, self.saved_at, self.saved_step = time.perf_counter() - self.seconds, self.seconds, self.step

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.bar.close()
        if kind:
            command = shlex.join(sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1])
            where = f"Stopped at step {self.step}, and saved up to step {self.saved_step}."
            print(f"{where} To go on: {command} --resume {self.quoted}", file=sys.stderr)
        self.writer.close()
        if kind is KeyboardInterrupt:
            raise SystemExit(130)

    def steps(self) -> Iterator[int]:
        for step in self.bar:
            self.step = step
            yield step

    def clock(self, aside: bool = False) -> float:
        """Seconds so far. With `aside`, those since the last reading do not count as training."""
        before, self.seconds = self.seconds, time.perf_counter() - self.began
        self.side_seconds += self.seconds - before if aside else 0.0
        return self.seconds

    def log(self, tag: str, value: float | Tensor) -> None:
        self.writer.add_scalar(tag, value, self.step)

    def end_step(self, done: bool, info: dict[str, Any]) -> None:
        args, last = self.args, self.step == self.args.total_timesteps
        if self.step % 1000 == 0 or last:
            self.speed = self.step / (self.clock() - self.side_seconds)
            self.log("charts/SPS", self.speed)
        if last or (args.eval_frequency and self.step % args.eval_frequency == 0):
            self.clock()
            self.result = evaluate(self.network, self.eval_env, args)
            self.log("eval/seconds", self.clock(aside=True))
            self.log("eval/episodic_return", self.result["eval_return"])
            self.log("eval/start_q", self.result["start_q"])
            self.log("eval/start_discounted_return", self.result["start_discounted_return"])
            self.bar.set_postfix_str(f"greedy return {self.result['eval_return']:.5g}", refresh=False)
        if done:
            self.episodes += 1
            self.log("charts/episodic_return", info["score"])
            self.log("charts/episodic_length", info["length"])
            # Between episodes the environment has no state to save: the next reset's seed is all of it.
            if self.clock() - self.saved_at >= args.checkpoint_seconds and not last:
                self.writer.flush()
                write_file(self.folder / "checkpoint.pt", pack(self))
                self.saved_at, self.saved_step = self.clock(aside=True), self.step

    def finish(self) -> dict[str, Any]:
        self.bar.close()
        self.writer.flush()
        result = dict(self.result, steps=self.step, steps_per_second=self.speed, seconds=self.seconds)
        write_file(self.folder / "model.pt", {name: x.to("cpu", copy=True) for name, x in pack(self.network).items()})
        write_file(self.folder / "result.json", result)
        (self.folder / "checkpoint.pt").unlink(missing_ok=True)
        print(f"Greedy return {result['eval_return']:.5g} over {self.args.eval_episodes} episodes. Next:")
        print(f"  see the curves   tensorboard --logdir {self.quoted}")
        print(f"  watch it play    python tools/watch.py {self.quoted}  (dqn-watch, if installed)")
        return result


if __name__ == "__main__":
    train(parse_args())
