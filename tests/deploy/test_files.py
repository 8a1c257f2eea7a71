"""Quick checks of deploy/. containers.py runs the real thing."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def locked(*names):
    """Only what is pinned and hashed."""
    text = "".join((DEPLOY / "locks" / name).read_text() for name in names)
    return dict(re.findall(r"^([\w-]+)==(\S+) \\\n +--hash=sha256:[0-9a-f]{64}", text, re.M))


@pytest.mark.parametrize(
    ("wanted", "locks"),
    [
        (PROJECT["project"]["dependencies"], ("cuda.txt", "cuda-torch.txt")),
        (PROJECT["build-system"]["requires"], ("build.txt",)),
    ],
)
def test_the_lock_satisfies_pyproject(wanted, locks):
    versions = locked(*locks)
    for requirement in map(Requirement, wanted):
        version = versions.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement}: run deploy/lock.sh"


@pytest.mark.parametrize("party", ["site", "coordinator"])
def test_a_container_is_confined_and_publishes_no_port(party):
    service = yaml.safe_load((DEPLOY / party / "compose.yaml").read_text())["services"][party]
    assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
    assert "no-new-privileges" in service["security_opt"]
    assert not service.keys() & {"ports", "privileged", "cap_add", "user"}


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(tmp_path):
    units = [tmp_path / unit.name for unit in (DEPLOY / "systemd").iterdir()]
    for unit in units:
        text = (DEPLOY / "systemd" / unit.name).read_text()
        unit.write_text(text.replace("/opt/fedward/bin/fedward", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (len(units), done.returncode) == (3, 0)
    assert "fedward-" not in done.stderr


def test_the_bill_of_materials_names_what_is_installed():
    bill = json.loads(subprocess.check_output([sys.executable, DEPLOY / "sbom.py"]))
    assert f"pkg:pypi/flwr@{locked('cuda.txt')['flwr']}" in {c["purl"] for c in bill["components"]}
    (encoder,) = (each for each in bill["components"] if each["name"] == "libx264")
    assert encoder["licenses"] == [{"license": {"name": "GPL-2.0-or-later"}}]
    assert "wheel av" in encoder["description"]


@pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")
def test_each_example_alert_fires_when_it_should():
    cases = Path(__file__).with_name("alerts_test.yaml")
    done = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rules = set(re.findall(r"alert: (\w+)", (DEPLOY / "alerts.yaml").read_text()))
    assert rules == set(re.findall(r'alertname="(\w+)"', cases.read_text()))
