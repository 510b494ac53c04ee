"""benchmark.sh, with the real scripts."""

import os
import signal
import subprocess
import sys

import pytest

import benchmark
from benchmark_helpers import ENV_ID, alive, held_pids, launch, make_workspace, read, run, wait_for
from dqn_report.events import read_scalars

ONE_HELD_RUN = ["--scripts", "dqn", "--seeds", "1", "--envs", ENV_ID]


@pytest.fixture
def cwd(tmp_path):
    return make_workspace(tmp_path)


def plan(*argv):
    return benchmark.plan(*benchmark.parse_args(list(argv)))


def test_the_default_is_eight_scripts_on_cartpole_over_ten_seeds():
    jobs = plan()
    assert len({job.folder for job in jobs}) == 80
    assert {(job.env_id, job.seed) for job in jobs} == {("CartPole-v1", seed) for seed in range(1, 11)}
    assert len({job.script for job in jobs[:8]}) == 8
    assert all((benchmark.TOOLS.parent / f"{job.script}.py").exists() for job in jobs)


def test_ablation_adds_rainbow_less_each_idea():
    jobs = plan("--scripts", "dqn", "--ablation", "--seeds", "1")
    assert [benchmark.spell(job.flags) for job in jobs if job.script == "rainbow"] == [
        [],
        *([f"--no-{idea}"] for idea in ["double", "dueling", "per", "multi-step", "distributional", "noisy"]),
    ]
    assert len(plan("--ablation")) == 140


def test_a_combination_has_one_name_in_any_order():
    (job,) = plan("--scripts", "per+double+dueling double+dueling+per", "--seeds", "1")
    assert job.folder.name == "CartPole-v1__double+dueling+per__1"


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        (["--scripts", "dqn sarsa"], [], "unknown method 'sarsa'"),
        (["--scripts", "double+sarsa"], [], "unknown method"),
        (["--scripts", "'dqn=c51 --gamma 0.9'"], [], "'dqn' cannot name a method"),
        (["--scripts", "../up=dqn"], [], "'../up' cannot name a method"),
        (["--scripts", "a=dqn a=c51"], [], "would share"),
        (["--scripts", "'a=dqn"], [], "No closing quotation"),
        (["--scripts", '"a=dqn --preset \'x"'], [], "No closing quotation"),
        (["--envs", "a/b a:b"], [], "would share"),
        (["--envs", ""], [], "--envs: expected a name"),
        (["--seeds", "0"], [], "--seeds: must be a whole number"),
        (["--gamma", "0.9"], [], "put the scripts' flags after --"),
        (["--sbatch", "--time=5"], [], "--sbatch needs --slurm"),
        (["--out", "held.py"], [], "cannot write to --out"),
        ([], ["--seed=4"], "the benchmark sets --seed"),
    ],
)
def test_bad_input_is_refused_before_any_run(cwd, options, flags, message):
    output = run(cwd, *options, flags=flags, status=2)
    assert message in output
    assert "Traceback" not in output
    assert not (cwd / "my runs").exists()


def test_a_python_without_the_packages_is_told_what_to_install(cwd):
    command = [sys.executable, "-S", benchmark.TOOLS / "benchmark.py"]  # -S hides site-packages
    answer = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert answer.returncode == 2
    assert "pip install scipy matplotlib" in answer.stderr


def test_running_again_only_adds_and_never_mixes_settings(cwd):
    out = cwd / "my runs"
    methods = "double+dueling+per 'short=dqn --total-timesteps 300 --hidden-sizes 8 8'"
    output = run(cwd, "--scripts", methods, "--seeds", "1")
    assert output.startswith("2 runs in ")
    assert "2/2 runs" in output
    combined = read(out / "CartPole-v1__double+dueling+per__1", "config.json")
    switches = [combined[idea] for idea in ["double", "dueling", "per", "multi_step", "distributional", "noisy"]]
    assert switches == [True, True, True, False, False, False]
    short = read(out / "CartPole-v1__short__1", "config.json")
    assert (short["total_timesteps"], short["hidden_sizes"], short["learning_starts"]) == (300, [8, 8], 100)

    log = (out / "CartPole-v1__short__1/log.txt").read_text()
    respelled = "'short=dqn --hidden_sizes 8 8 --total-timesteps=300'"
    assert "1 finished, 0 to resume, 1 to start" in run(
        cwd, "--scripts", respelled, "--seeds", "2", flags=["--device", "cpu"]
    )
    assert (out / "CartPole-v1__short__1/log.txt").read_text() == log
    report = (out / "report.md").read_text()
    assert "| short | 2 |" in report
    assert "| double+dueling+per | 1 |" in report

    # The only run left under the name is a seed that is not asked for now.
    (out / "CartPole-v1__short__1").rename(cwd / "moved")
    assert "--hidden-sizes 8 8" in run(cwd, "--scripts", "short=dqn", "--seeds", "1", status=2)
    assert not (out / "CartPole-v1__short__1").exists()


def test_a_failed_run_is_named_and_does_not_stop_the_rest(cwd):
    out = cwd / "my runs"
    run(cwd, "--scripts", "'mine=dqn --gamma 7' dqn", "--seeds", "1", "--jobs", "1", status=1)
    assert (out / "CartPole-v1__dqn__1/result.json").exists()
    assert "must be from 0 to 1" in (out / "CartPole-v1__mine__1/log.txt").read_text()
    (row,) = [line for line in (out / "report.md").read_text().splitlines() if "CartPole-v1__mine__1" in line]
    assert "failed (exit status 2)" in row
    assert "--gamma" in row

    # Neither a refusal nor a run killed while it created its config.json has claimed the name.
    (out / "CartPole-v1__mine__1/config.json").touch()
    run(cwd, "--scripts", "'mine=dqn --gamma 0.7' dqn", "--seeds", "1")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "kill"])
def test_an_interrupt_leaves_no_process_and_the_run_resumes(cwd, number):
    (cwd / "hold").touch()
    process = launch(cwd, *ONE_HELD_RUN, "--seeds", "2", "--jobs", "1", flags=["--checkpoint-seconds", "0"])
    pids = held_pids(cwd)
    process.send_signal(number)
    assert process.wait(60) == 130
    wait_for(lambda: not any(map(alive, pids)))
    (folder,) = (cwd / "my runs").iterdir()

    assert "1 to resume" in run(cwd, *ONE_HELD_RUN)
    assert not (cwd / "trained from the start").exists()
    assert [step for step, _ in read_scalars(folder, ["eval/seconds"])["eval/seconds"]] == [100, 200, 300, 400]


def test_a_second_benchmark_waits_for_a_run_in_progress(cwd):
    (cwd / "hold").touch()
    first = launch(cwd, *ONE_HELD_RUN)
    _, child = held_pids(cwd)
    try:
        second = launch(cwd, *ONE_HELD_RUN)
        wait_for(lambda: "another process is running" in (cwd / "output").read_text() or second.poll() is not None)
        assert second.poll() is None
    finally:
        os.kill(child, signal.SIGKILL)
        (cwd / "release").touch()
    assert (first.wait(120), second.wait(120)) == (0, 0)
    assert len(list((cwd / "my runs").glob("*/events.*"))) == 1
