"""benchmark.sh --slurm on a real Slurm that listens on loopback and keeps its files in a temporary folder."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmark_helpers import ENV_ID, held_pids, make_workspace, read, run, wait_for

PROGRAMS = ["mungekey", "munged", "slurmctld", "slurmd", "sbatch"]
pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, PROGRAMS)),
    reason="needs root and Slurm: apt-get install slurmctld slurmd slurm-client munge",
)

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={home}/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=site Nodes=n1 State=UP
"""  # With no default partition, a job runs only if the site's options reach sbatch.
SITE = ["--slurm", "--sbatch", "--partition=site --comment='two words'"]


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


def wait_for_an_empty_queue():
    wait_for(lambda: not ask("squeue", "--noheader"))


@pytest.fixture(scope="module", autouse=True)
def slurm():
    with ExitStack() as stack:

        def daemon(*command):
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.terminate)

        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short enough for a socket's path
        config = home / "slurm.conf"
        config.write_text(CONFIG.format(home=home, host=socket.gethostname().split(".")[0], ports=free_ports()))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(config))
        ask("mungekey", "--create", f"--keyfile={home}/munge.key")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ["key", "pid", "seed"]]
        daemon("munged", "--foreground", "--force", f"--socket={home}/munge.sock", *files)
        wait_for((home / "munge.sock").exists)
        daemon("slurmctld", "-D", "-f", config)
        daemon("slurmd", "-D", "-f", config, "-N", "n1")
        wait_for(lambda: b"idle\n" in subprocess.run(["sinfo", "--format=%T"], capture_output=True).stdout)
        yield
        ask("scancel", "--partition=site")
        wait_for_an_empty_queue()


def test_a_requeued_job_resumes_and_the_report_waits_for_it(tmp_path):
    cwd = make_workspace(tmp_path)
    (cwd / "hold").touch()
    options = [*SITE, "--scripts", "dqn twin=dqn", "--seeds", "1", "--envs", ENV_ID, "--jobs", "1"]
    run(cwd, *options, flags=["--checkpoint-seconds", "0"])
    held_pids(cwd)
    task, comment = ask("squeue", "--noheader", "--states=RUNNING", "--format=%i %k").split(" ", 1)
    assert comment == "two words"
    ask("scontrol", "requeue", task)
    # Slurm holds a requeued job back for two minutes; meanwhile the other task finishes.
    out = cwd / "my runs"
    requeued, other = out / "held-Held-v0__dqn__1", out / "held-Held-v0__twin__1"
    wait_for((other / "result.json").exists)
    assert not (requeued / "result.json").exists()
    (cwd / "trained from the start").unlink()
    wait_for(lambda: ask("squeue", "--noheader", f"--jobs={task}", "--format=%T") == "PENDING")
    ask("scontrol", "update", f"JobId={task}", "StartTime=now")
    wait_for_an_empty_queue()

    assert not (cwd / "trained from the start").exists()
    assert read(requeued, "result.json")["start_q"] == read(other, "result.json")["start_q"]
    assert "2 of 2 runs are counted" in (out / "report.md").read_text()
    assert len(list((out / "slurm").glob("*.out"))) == 3


def test_a_killed_run_is_reported_and_submitting_again_finishes_it(tmp_path):
    cwd = make_workspace(tmp_path)
    (cwd / "hold").touch()
    options = [*SITE, "--scripts", "dqn", "--seeds", "1", "--envs", ENV_ID]
    run(cwd, *options, flags=["--checkpoint-seconds", "0"])
    pids = held_pids(cwd)
    wait_for(lambda: ask("squeue", "--noheader", "--name=dqn-report", "--format=%r") == "Dependency")
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_for_an_empty_queue()
    assert "held-Held-v0__dqn__1 | failed (killed by signal 9)" in (cwd / "my runs/report.md").read_text()
    assert ask("squeue", "--noheader", "--states=FAILED", "--sort=j", "--format=%j") == "dqn-benchmark\ndqn-report"

    assert "1 to resume" in run(cwd, *options)
    wait_for_an_empty_queue()
    assert "1 of 1 runs are counted" in (cwd / "my runs/report.md").read_text()
    assert not (cwd / "trained from the start").exists()


def test_options_that_sbatch_refuses_leave_no_runs_behind(tmp_path):
    cwd = make_workspace(tmp_path)
    assert "invalid partition" in run(cwd, "--slurm", "--sbatch", "--partition=nowhere", status=2)
    assert not list((cwd / "my runs").glob("CartPole*"))
