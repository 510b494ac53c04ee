"""The report's command line."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from .packages import require


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Compare the runs under a folder: writes report.md, runs.csv and figures/.",
        epilog="Exit status: 0; 1 if a run is failed, unfinished or unreadable; 2 if no report could be written.",
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="holds run folders, at any depth")
    parser.add_argument("--out", type=Path, metavar="OUT", help="where to write (default: DIR)")
    args = parser.parse_args(argv)
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder.")
    require(parser)
    from . import text
    from .figures import save_figures
    from .methods import aggregate, compare
    from .runs import FINISHED, REPEAT, read_runs

    runs = read_runs(args.folder)
    if not runs:
        parser.error(f"no runs under {args.folder}: no folder there holds a config.json.")

    envs = compare(runs)
    overall = aggregate(envs)
    out = args.out or args.folder
    try:
        out.mkdir(parents=True, exist_ok=True)
        figures = save_figures(envs, overall, out)
        text.write_csv(out / "runs.csv", runs, envs)
        (out / "report.md").write_text(text.markdown(runs, envs, overall, figures), encoding="utf-8")
    except OSError as error:
        parser.error(f"cannot write the report ({error}); choose another folder with --out.")

    broken = [run for run in runs if not run.status.startswith((FINISHED, REPEAT))]
    for run in broken:
        print(f"{run.folder}: {run.status}", file=sys.stderr)
    if broken:
        print("Finish those runs, or delete their folders.", file=sys.stderr)
    print(*text.summary(runs, envs), f"Report: {out / 'report.md'}", sep="\n")
    return int(bool(broken))
