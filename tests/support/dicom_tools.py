"""Other people's DICOM tools, as judges of what fedward writes. .ci/run installs them."""

import shutil
import subprocess

import pytest

needs_dicom_tools = pytest.mark.skipif(
    not all(map(shutil.which, ("dciodvfy", "dsrdump", "dcmj2pnm"))),
    reason="dcmtk and dicom3tools are not installed",
)


def validator_errors(path):
    done = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    errors = [line for line in done.stderr.splitlines() if "Error" in line or "Abort" in line]
    return errors or [done.stderr] * bool(done.returncode)


def dsrdump(path):
    """The report as dcmtk reads it, which fails on a relationship that the standard forbids."""
    done = subprocess.run(["dsrdump", "+Pl", path], capture_output=True, text=True)
    assert done.returncode == 0 and "E: " not in done.stderr, done.stderr
    return done.stdout
