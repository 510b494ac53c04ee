"""Play the agent of a finished run again: score it, and show it in a window or record it."""

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent))  # in a checkout, the scripts are one folder up
import dqn

SCRIPTS = ("dqn", "double_dqn", "dueling_dqn", "per_dqn", "nstep_dqn", "c51", "noisy_dqn", "rainbow")
INSTALL = 'pip install "imageio[ffmpeg]" pygame-ce'
GIF_FRAMES = 1_000  # a GIF is built in memory, so a longer game is cut here


def load_agent(folder: Path) -> tuple[ModuleType, Any, Any]:
    """The run's script, settings and network, on the CPU."""
    name = dqn.read_file(folder / "config.json").get("script")
    script = importlib.import_module(name) if name in SCRIPTS else dqn  # a file never chooses what is imported
    args = replace(script.read_config(folder), device="cpu")
    if not (folder / "result.json").exists():
        dqn.refuse(f"{folder} is not finished; finish it with {name}.py --resume")
    env, args = script.set_up(args)
    network = script.QNetwork(env, args)
    try:
        network.load_state_dict(script.read_file(folder / "model.pt"))
    except RuntimeError:
        dqn.refuse(f"{folder / 'model.pt'} is not the network that config.json describes; restore the run's own")
    script.streamline(network)  # laid out as in training, sums round the same way
    return script, args, network


def picture(frame: Any) -> np.ndarray:
    """Bytes, at least 400 pixels high, with even sides as video needs. MinAtar renders 10x10 floats."""
    frame = np.asarray(frame)
    frame = (frame * 255 if frame.dtype.kind == "f" and frame.max() <= 1 else frame).astype(np.uint8)
    zoom = -(-400 // len(frame))
    frame = frame.repeat(zoom, axis=0).repeat(zoom, axis=1)
    return frame[: frame.shape[0] // 2 * 2, : frame.shape[1] // 2 * 2]


class Shown(gym.Wrapper):
    """Hands every frame to `show`."""

    def __init__(self, env: Any, show: Callable[[np.ndarray], None]) -> None:
        super().__init__(env)
        self.show, self.n_actions = show, env.n_actions

    def reset(self, **options: Any) -> Any:
        return self.shown(self.env.reset(**options))

    def step(self, action: int) -> Any:
        return self.shown(self.env.step(action))

    def shown(self, outcome: Any) -> Any:
        self.show(picture(self.render()))
        return outcome


def window(stack: contextlib.ExitStack, fps: float) -> Callable[[np.ndarray], None]:
    import pygame

    pygame.display.init()
    if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
        dqn.refuse("there is no display for a window; pass --out agent.gif or --score-only")
    stack.callback(pygame.quit)
    clock = pygame.time.Clock()

    def show(frame: np.ndarray) -> None:
        screen = pygame.display.get_surface() or pygame.display.set_mode(frame.shape[1::-1])
        pygame.surfarray.blit_array(screen, frame.swapaxes(0, 1))
        pygame.display.flip()
        clock.tick(fps)
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            sys.exit()

    return show


def recorder(stack: contextlib.ExitStack, fps: float, path: Path) -> Callable[[np.ndarray], None]:
    import imageio.v2 as imageio

    if path.suffix.lower() == ".mp4":
        return stack.enter_context(imageio.get_writer(path, fps=fps, macro_block_size=2)).append_data
    writer = stack.enter_context(imageio.get_writer(path, duration=max(20, 1000 / fps), loop=0))
    count = 0

    def show(frame: np.ndarray) -> None:
        nonlocal count
        if (count := count + 1) <= GIF_FRAMES:
            writer.append_data(frame)
        elif count == GIF_FRAMES + 1:
            print(f"The GIF ends after {GIF_FRAMES:,} frames; an .mp4 has no limit.")

    return show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=Path, metavar="RUN_DIR")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--out", type=Path, help="write a new .gif or .mp4 instead of opening a window")
    where.add_argument("--score-only", action="store_true", help="show nothing")
    parser.add_argument("--episodes", type=int, default=1, help="episodes to show (default: 1)")
    options = parser.parse_args()
    if options.episodes < 1:
        dqn.refuse("--episodes must be 1 or more")
    if (out := options.out) and (out.suffix.lower() not in (".gif", ".mp4") or out.exists()):
        dqn.refuse(f"--out must name a .gif or .mp4 file that does not exist yet, not {out}")
    if out and not os.access(out.parent, os.W_OK):
        dqn.refuse(f"--out: the folder {out.parent} is missing or cannot be written")

    os.environ.update(SDL_NO_SIGNAL_HANDLERS="1", PYGAME_HIDE_SUPPORT_PROMPT="1")  # or pygame swallows SIGTERM
    script, args, network = load_agent(options.run_dir)
    recorded = dqn.read_file(options.run_dir / "result.json")["eval_return"]
    env = script.make_env(args)
    score = script.evaluate(network, env, args)["eval_return"]
    print(f"Greedy return {score:.5g} over {args.eval_episodes} episodes; the run recorded {recorded:.5g}.")
    if options.score_only:
        return
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        dqn.refuse(f"{args.env_id} has no render mode rgb_array, so there is nothing to show; pass --score-only")
    fps = 15 if env.kind == "atari" else env.metadata.get("render_fps", 10)  # an Atari step is 4 of 60 frames
    args.env_kwargs = {key: value for key, value in (args.env_kwargs or {}).items() if key != "render_mode"}
    try:
        with contextlib.ExitStack() as stack:
            show = recorder(stack, fps, out) if out else window(stack, fps)
            env = Shown(script.make_env(args, render_mode="rgb_array"), show)
            script.evaluate(network, env, replace(args, eval_episodes=options.episodes))
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        dqn.refuse(f"showing an agent needs optional packages: {INSTALL} ({error})")
    except KeyboardInterrupt:
        sys.exit(130)
    if out:
        print(f"Wrote {out}")


if __name__ == "__main__":
    main()
