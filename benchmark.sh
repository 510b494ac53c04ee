#!/bin/sh
# Runs scripts x environments x seeds, then writes the report: see --help and docs/benchmark.md.
# python3 is the active virtual environment's; set PYTHON to choose another.
exec "${PYTHON:-python3}" "$(dirname -- "$0")/tools/benchmark.py" "$@"
