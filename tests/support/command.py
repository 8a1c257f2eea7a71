"""Runs the `fedward` command as a user does."""

import csv
import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "fedward"]


def fedward(*arguments, env=None):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=600,
    )


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
