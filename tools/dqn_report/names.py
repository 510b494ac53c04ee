"""The names that the benchmark and the report agree on."""

import re

SCRIPTS = ("dqn", "double_dqn", "dueling_dqn", "per_dqn", "nstep_dqn", "c51", "noisy_dqn", "rainbow")
IDEAS = ("double", "dueling", "per", "multi_step", "distributional", "noisy")  # rainbow.py's switches

# Runs that differ only in these are seeds of one method.
RUN_IDENTITY = ("seed", "exp_name", "run_dir", "resume")
MACHINE_SETTINGS = ("device", "threads", "checkpoint_seconds")

# What the benchmark adds to a run's folder.
JOB_FILE = "benchmark.json"
LOG_FILE = "log.txt"


def file_name(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text)
