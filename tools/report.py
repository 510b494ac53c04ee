"""Compare the runs under a folder: python tools/report.py DIR."""

from dqn_report.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
