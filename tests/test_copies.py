import importlib
import shutil
import subprocess
from dataclasses import fields

import pytest

import rainbow
from support import NAMES, ROOT, SHORT, SWITCHES, only, python, scripts, train, weights

OPTIONS = {
    "dueling_dqn": "--advantage-baseline max",
    "per_dqn": "--prioritization rank",
    "nstep_dqn": "--n-step 5",
    "c51": '--env-id Pole-v0 --env-kwargs {"scale":3}',
    "noisy_dqn": "--noise-resample episode",
}


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "tools").mkdir()
    for name in [*NAMES, "tools/copies"]:
        shutil.copy(ROOT / f"{name}.py", tmp_path / f"{name}.py")
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_copies_and_the_guide_are_in_step():
    done = python(ROOT / "tools/copies.py", "--check")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("c51", "beta1=0.9", "beta1=0.8", "c51.py: the plumbing"),
        ("double_dqn", "# Act.", "# Choose.", "double_dqn.py: train"),
        ("per_dqn", "gamma: Fraction = 0.99", "gamma: Fraction = 0.9", "per_dqn.py: Args.gamma"),
        ("nstep_dqn", "import copy\n", "import copy, io\n", "nstep_dqn.py: header"),
        ("rainbow", "WIDTH = 16", "WIDTH = 8", "rainbow.py: SumTree.WIDTH"),
    ],
)
def test_drift_is_caught(checkout, name, old, new, message):
    edit(checkout / f"{name}.py", old, new)
    done = python(checkout / "tools/copies.py", "--check")
    assert done.returncode == 1
    assert message in done.stderr


def test_conflict_markers_are_named(checkout):
    edit(checkout / "c51.py", "\nimport copy", "\n<<<<<<< c51.py\nimport copy")
    assert python(checkout / "tools/copies.py", "--check").stderr == "settle the conflict markers in c51.py\n"


def test_an_edit_is_carried_to_every_copy_and_to_the_guide(checkout):
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "start"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    (checkout / "README.md").write_text("<!-- diff double_dqn -->\n```diff\n```\n<!-- changed double_dqn -->0")
    assert "README.md is stale" in python(checkout / "tools/copies.py", "--check").stderr
    edit(checkout / "dqn.py", "beta1=0.9", "beta1=0.8")
    assert python(checkout / "tools/copies.py").returncode == 0
    assert all("beta1=0.8" in (checkout / f"{name}.py").read_text() for name in NAMES)
    assert "+    next_action = online(" in (checkout / "README.md").read_text()
    assert (checkout / "README.md").read_text().endswith("-->2")


@pytest.mark.parametrize(("name", "flags"), [*((name, "") for name in NAMES[:-1]), *OPTIONS.items()])
def test_rainbow_reproduces_each_sibling(name, flags, tmp_path, monkeypatch):
    actions = {}
    for script, switches in [(importlib.import_module(name), ""), (rainbow, only(SWITCHES.get(name)))]:
        taken, step = actions.setdefault(script.SCRIPT, []), script.Env.step
        monkeypatch.setattr(script.Env, "step", lambda env, a, taken=taken, step=step: taken.append(a) or step(env, a))
        train(script, tmp_path / script.SCRIPT, f"--total-timesteps 600 --buffer-size 250 {flags} {switches}")
    assert actions[name] == actions["rainbow"]
    assert weights(tmp_path / name).equal(weights(tmp_path / "rainbow"))


@scripts()
def test_every_flag_is_read(script, tmp_path, monkeypatch):
    """By training or by the run folder: printing the settings and checking them does not count."""
    runs = [script.parse_args(SHORT.split())]
    runs += [script.parse_args(f"{SHORT} {only()}".split())] if script is rainbow else []
    read = set()
    monkeypatch.setattr(script, "asdict", vars)
    monkeypatch.setattr(script, "replace", lambda args, **_: args)
    monkeypatch.setattr(
        script.Args, "__getattribute__", lambda a, name: read.add(name) or object.__getattribute__(a, name)
    )
    monkeypatch.chdir(tmp_path)
    for args in runs:
        args.total_timesteps = 400
        script.train(args)
    assert {field.name for field in fields(script.Args)} - read == {"preset"}  # which parse_args has applied


@pytest.mark.parametrize("name", NAMES)
def test_a_script_runs_alone_in_an_empty_folder(name, tmp_path):
    shutil.copy(ROOT / f"{name}.py", tmp_path)
    done = python(f"{name}.py", *SHORT.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Greedy return" in done.stdout
    assert "tensorboard --logdir runs/CartPole-v1__" in done.stdout
    assert "200/200" in done.stderr
