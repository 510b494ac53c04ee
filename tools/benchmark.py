"""Run scripts x environments x seeds, here or on Slurm, then write the report. benchmark.sh starts this file."""

import argparse
import contextlib
import fcntl
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from dqn_report.names import IDEAS, JOB_FILE, LOG_FILE, MACHINE_SETTINGS, RUN_IDENTITY, SCRIPTS, file_name
from dqn_report.packages import require

TOOLS = Path(__file__).resolve().parent
ABLATIONS = {f"rainbow_no_{idea}": idea for idea in IDEAS}
SECONDS_TO_STOP = 3  # for an interrupted run to close its logs

Flags = dict[str, list[str]]  # {"hidden_sizes": ["64", "64"]}, so that order and spelling do not tell two runs apart


class Refusal(argparse.ArgumentTypeError):
    """Bad input, found before any run starts. When argparse catches one, it adds the option's name."""


@dataclass
class Job:
    """One run: its folder, and what the folder's job file records."""

    folder: Path
    script: str
    exp_name: str
    env_id: str
    seed: int
    flags: Flags
    exit_status: int | None = None

    @classmethod
    def load(cls, folder: Path) -> Job:
        try:
            return cls(folder, **json.loads((folder / JOB_FILE).read_text()))
        except (OSError, ValueError, TypeError) as error:
            raise Refusal(f"cannot tell how {folder} was run ({error}). Move it away, or use another --out.") from None

    def save(self) -> None:
        draft = self.folder / f"{JOB_FILE}.{os.getpid()}"
        self.folder.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps({key: value for key, value in vars(self).items() if key != "folder"}))
        draft.replace(self.folder / JOB_FILE)

    @property
    def started(self) -> bool:
        config = self.folder / "config.json"
        return config.exists() and config.stat().st_size > 0

    @property
    def finished(self) -> bool:
        return (self.folder / "result.json").exists()

    @property
    def settings(self) -> tuple[str, str, Flags]:
        return self.script, self.env_id, {k: v for k, v in self.flags.items() if k not in MACHINE_SETTINGS}

    def describe(self) -> str:
        return shlex.join([f"{self.script}.py", "--env-id", self.env_id, *spell(self.settings[2])])


def parse_flags(argv: list[str]) -> Flags:
    flags: Flags = {}
    name = None
    for word in argv:
        if word.startswith("--"):
            name, *values = word[2:].split("=", 1)
            name = name.replace("-", "_")
            if name in (*RUN_IDENTITY, "env_id"):
                raise Refusal(f"the benchmark sets {word} itself; use --seeds, --envs, --scripts or --out.")
            flags[name] = values
        elif name is None:
            raise Refusal(f"expected a script's flag, such as --total-timesteps, but got {word!r}.")
        else:
            flags[name].append(word)
    return flags


def spell(flags: Flags) -> list[str]:
    return [word for name, values in flags.items() for word in ["--" + name.replace("_", "-"), *values]]


def parse_method(entry: str) -> tuple[str, str, Flags]:
    """The name, script and flags that one entry of --scripts stands for."""
    if "=" in entry:
        name, definition = entry.split("=", 1)
        if not re.fullmatch(r"\w[\w.+-]*", name) or name in SCRIPTS or name in ABLATIONS:
            raise Refusal(f"--scripts: {name!r} cannot name a method; choose a new name of letters, digits and _.+-")
        base, *own = words(definition)
        _, script, flags = parse_method(base)
        return name, script, flags | parse_flags(own)
    name = entry.removesuffix(".py")
    if name in SCRIPTS:
        return name, name, {}
    if name in ABLATIONS:
        return name, "rainbow", {f"no_{ABLATIONS[name]}": []}
    chosen = name.replace("-", "_").split("+")
    if not set(chosen) <= set(IDEAS):
        raise Refusal(
            f"--scripts: unknown method {entry!r}. Give a script ({', '.join(SCRIPTS)}), ideas joined by + "
            f"({'+'.join(IDEAS)}), rainbow_no_IDEA, or 'NAME=METHOD FLAGS' in quotes of its own."
        )
    name = "+".join(idea for idea in IDEAS if idea in chosen)
    return name, "rainbow", {f"no_{idea}": [] for idea in IDEAS if idea not in chosen}


def plan(args: argparse.Namespace, common: Flags) -> list[Job]:
    """Every run asked for, seed by seed, so that a benchmark cut short has treated the methods alike."""
    entries = args.scripts + (["rainbow", *ABLATIONS] if args.ablation else [])
    methods = [parse_method(entry) for entry in entries]
    jobs: dict[Path, Job] = {}
    for seed in range(1, args.seeds + 1):
        for env in args.envs:
            for name, script, flags in methods:
                job = Job(args.out / f"{file_name(env)}__{name}__{seed}", script, name, env, seed, common | flags)
                if (other := jobs.setdefault(job.folder, job)) != job:
                    raise Refusal(f"`{other.describe()}` and `{job.describe()}` would share {job.folder}.")
    return list(jobs.values())


def refuse_other_settings(jobs: list[Job], out: Path) -> None:
    """A name keeps its settings for every seed in the folder, whether or not that seed is asked for now."""
    wanted = {job.folder.name.rpartition("__")[0]: job for job in jobs}
    for config in sorted(out.glob("*/config.json")):
        job = wanted.get(config.parent.name.rpartition("__")[0])
        if job and config.stat().st_size and (old := Job.load(config.parent)).settings != job.settings:
            raise Refusal(
                f"{old.folder} was run as\n  {old.describe()}\nbut {job.exp_name} now means\n  {job.describe()}\n"
                "Repeat those flags, use another --out, delete those runs, or give a new name: 'NAME=METHOD FLAGS'."
            )


def start(job: Job) -> subprocess.Popen[bytes] | None:
    """Start or resume the run; None while another process is working on it."""
    job.folder.mkdir(parents=True, exist_ok=True)
    with (job.folder / LOG_FILE).open("a") as log:
        try:
            # The run inherits the open log, so the lock lasts exactly as long as the run does.
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        except OSError:
            pass  # Some cluster file systems have no locks.
        if job.started:
            flags = {"resume": [str(job.folder)]} | {k: v for k, v in job.flags.items() if k in MACHINE_SETTINGS}
        else:
            (job.folder / "config.json").unlink(missing_ok=True)
            flags = {"env_id": [job.env_id], "seed": [str(job.seed)], "exp_name": [job.exp_name]}
            flags |= {"run_dir": [str(job.folder)]} | job.flags
        job.exit_status = None
        job.save()
        command = [sys.executable, str(TOOLS.parent / f"{job.script}.py"), *spell(flags)]
        print("$", shlex.join(command), file=log, flush=True)
        # A session of its own lets stop() reach the processes that an environment starts.
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)


def stop(processes: list[subprocess.Popen[bytes]]) -> None:
    """Interrupt the runs, then kill whatever is left of them and of the processes they started."""
    for process in processes:
        process.send_signal(signal.SIGINT)
    deadline = time.monotonic() + SECONDS_TO_STOP
    while any(p.poll() is None for p in processes) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_here(jobs: list[Job], parallel: int) -> None:
    from tqdm import tqdm  # not at the top, so that require() can say when it is missing

    signals: list[int] = []
    caught = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup
        caught.remove(signal.SIGHUP)
    # Noted and not raised: an exception between starting a run and listing it would leave that run behind.
    handlers = {number: signal.signal(number, lambda number, _: signals.append(number)) for number in caught}
    waiting = deque(jobs)
    running: dict[subprocess.Popen[bytes], Job] = {}
    layout = "{n}/{total} runs |{bar}| {elapsed} so far, {remaining} left{postfix}"
    try:
        with tqdm(total=len(jobs), bar_format=layout, smoothing=0, mininterval=0) as progress:
            while (waiting or running) and not signals:
                for process in [process for process in running if process.poll() is not None]:
                    job = running.pop(process)
                    job.exit_status = process.returncode
                    job.save()
                    if not job.finished:
                        progress.write(f"failed: see {job.folder / LOG_FILE}", file=sys.stderr)
                    progress.set_postfix_str("", refresh=False)
                    progress.update()
                if waiting and len(running) < parallel:
                    job = waiting.popleft()
                    if started := start(job):
                        running[started] = job
                        continue
                    waiting.append(job)
                    if not progress.postfix:
                        progress.set_postfix_str(f"another process is running {job.folder.name}")
                time.sleep(0.02)
    finally:
        stop(list(running))
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if signals:
        raise KeyboardInterrupt


def sbatch(logs: Path, options: list[str], script: str) -> str:
    """Submit a shell script that runs in the current folder; returns the job's id."""
    script = f"#!/bin/sh\ncd {shlex.quote(os.getcwd())} || exit\n{script}\n"
    command = ["sbatch", "--parsable", f"--chdir={logs}", "--open-mode=append", *options]
    answer = subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True)
    job_id = re.search(r"^\d+(?=;|$)", answer.stdout, re.MULTILINE)
    if not job_id:
        raise Refusal(f"no job came of `{shlex.join(command)}`; sbatch's reason is above.")
    return job_id[0]


def run_on_slurm(jobs: list[Job], args: argparse.Namespace, report: list[str]) -> None:
    logs = args.out / "slurm"
    logs.mkdir(exist_ok=True)
    task = shlex.join([sys.executable, str(TOOLS / "benchmark.py"), "--task"])
    folders = shlex.join(str(job.folder) for job in jobs)
    indices = f"0-{len(jobs) - 1}" + (f"%{args.jobs}" if args.jobs else "")
    script = f'set -- {folders}\nshift "$SLURM_ARRAY_TASK_ID"\nexec {task} "$1"'
    new = [job for job in jobs if not job.folder.exists()]
    for job in jobs:
        job.save()
    try:
        array = sbatch(logs, ["--job-name=dqn-benchmark", "--requeue", *args.sbatch, f"--array={indices}"], script)
    except Refusal:
        for job in new:  # or every later report would list them as not started
            (job.folder / JOB_FILE).unlink()
            job.folder.rmdir()
        raise
    print(f"Submitted the runs as job array {array}.", flush=True)
    options = ["--job-name=dqn-report", *args.sbatch, f"--dependency=afterany:{array}"]
    last = sbatch(logs, options, f"exec {shlex.join(report)}")
    print(f"Submitted the report as job {last}; it will write {args.out / 'report.md'}.")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise Refusal(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def words(text: str) -> list[str]:
    try:
        if found := shlex.split(text):
            return found
    except ValueError as error:
        raise Refusal(f"{error} in {text!r}") from None
    raise Refusal("expected a name or an option, but got nothing.")


def parse_args(argv: list[str]) -> tuple[argparse.Namespace, Flags]:
    parser = argparse.ArgumentParser(
        prog="benchmark.sh",
        usage="%(prog)s [options] [-- flags for every script]",
        description="Run methods x environments x seeds and compare them. Run it again to resume, or to add runs.",
        epilog="A method is a script (c51), ideas joined by + (double+dueling+per), Rainbow less one idea "
        "(rainbow_no_per), or one of these with a name and flags of its own ('slow=dqn --learning-rate 1e-4').",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--scripts", type=words, default=list(SCRIPTS), metavar='"A B"', help="methods (default: the eight scripts)")
    add("--envs", type=words, default="CartPole-v1", metavar='"A B"', help="environments (default: %(default)s)")
    add("--seeds", type=positive, default=10, metavar="N", help="run seeds 1 to N (default: %(default)s)")
    add("--jobs", type=positive, metavar="N", help="runs at a time (default: one for each core; no limit on Slurm)")
    add("--out", type=Path, default="runs/benchmark", metavar="DIR", help="for runs and report (default: %(default)s)")
    add("--ablation", action="store_true", help="add Rainbow, and Rainbow less each idea")
    add("--slurm", action="store_true", help="submit a job array, and the report as a dependent job")
    add("--sbatch", type=words, default=[], metavar='"OPTIONS"', help="your site's sbatch options, with --slurm")
    add("--task", type=Path, help=argparse.SUPPRESS)  # one run's folder: what each job of the array is given
    split = argv.index("--") if "--" in argv else len(argv)
    own = argv[:split]
    if "--sbatch" in own[:-1]:  # argparse would take its value, which starts with a dash, for an option
        at = own.index("--sbatch")
        own[at : at + 2] = [f"--sbatch={own[at + 1]}"]
    args, unknown = parser.parse_known_args(own)
    if unknown:
        parser.error(f"unknown arguments: {shlex.join(unknown)}. Quote a list, and put the scripts' flags after --.")
    if args.sbatch and not args.slurm:
        parser.error("--sbatch needs --slurm.")
    if args.slurm and not shutil.which("sbatch"):
        parser.error("--slurm needs sbatch, which is not on the PATH.")
    require(parser, "torch", "tyro", "tqdm")
    args.out = args.out.resolve()
    return args, parse_flags(argv[split + 1 :])


def benchmark(argv: list[str]) -> int:
    args, common = parse_args(argv)
    if args.task:
        job = Job.load(args.task)
        run_here([job], 1)
        return int(not job.finished)

    jobs = plan(args, common)
    refuse_other_settings(jobs, args.out)
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(f"cannot write to --out {args.out} ({error.strerror}).") from None
    left = [job for job in jobs if not job.finished]
    resumed = sum(job.started for job in left)
    print(
        f"{len(jobs)} runs in {args.out}: {len(jobs) - len(left)} finished, {resumed} to resume, "
        f"{len(left) - resumed} to start.",
        flush=True,
    )
    report = [sys.executable, str(TOOLS / "report.py"), str(args.out)]
    if left and args.slurm:
        run_on_slurm(left, args, report)
        return 0
    if left:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        parallel = args.jobs or cores or 1
        print(f"{parallel} at a time. To watch: tensorboard --logdir {shlex.quote(str(args.out))}", flush=True)
        run_here(left, parallel)
    # The report fails if any run in the folder is unfinished. In its own session, Ctrl-C ends it with no traceback.
    return int(subprocess.run(report, start_new_session=True).returncode != 0)


def main() -> int:
    try:
        return benchmark(sys.argv[1:])
    except (Refusal, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, Refusal) else 1
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes the benchmark.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    raise SystemExit(main())
