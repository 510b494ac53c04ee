"""Turns a folder of runs into report.md, runs.csv and figures."""
