"""`fedward serve` and `fedward study` as a coordinator runs them, with sites that really train."""

import errno
import json
import re
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from fedward.cli.study import commands
from fedward_client.home import Policy
from fedward_client.runtime import service
from fedward_client.runtime.study_work import StudyWork
from fedward_core.errors import FedwardError, InputError
from fedward_core.protocol.ledger import read_ledger
from fedward_core.study.charter import Charter
from fedward_core.study.release import read_release
from fedward_server.studies import store
from fedward_server.studies.store import Phase, ServerStatus, StudyStatus
from fedward_strategies.audit.report import html
from fedward_strategies.recipes.study_file import read_study
from tests.support.command import COMMAND, fedward
from tests.support.served import HOST, PATIENCE, Homes, connections, wait_for
from tests.support.small_study import write_pictures

STUDY_FILE = """
name: findings
modality: ultrasound
classes: [mass, <b>shadow</b>]
multi_label: true
model: test_resnet
pretrained: false
image_size: 32
"""


def study(homes, *arguments):
    return fedward("study", *arguments, env={"FEDWARD_HOME": str(homes.home.path)})


def test_a_trial_from_launch_to_release_and_a_shared_drift_verdict(
    make_served, tmp_path, monkeypatch
):
    monkeypatch.setattr(service, "CHORE_SECONDS", 0.2)
    served = make_served()
    folders = {name: write_pictures(tmp_path / name, seed, 30) for seed, name in enumerate("abc")}
    (folders["a"] / "Synthetic_Name_1970.dcm").write_bytes(bytes(128) + b"DICM damaged")
    inbox = write_pictures(tmp_path / "inbox", 9, 8)
    for name, shares in (("a", True), ("b", False)):
        policy = Policy(drift_inbox=inbox, share_drift_verdict=shares)
        served.site(name).policy_file.write_text(policy.as_yaml())
    (tmp_path / "study.yaml").write_text(STUDY_FILE)
    command = [*COMMAND, "serve", "--home", served.home.path, "--status-port", "0"]
    with subprocess.Popen(command) as server, connections() as seen:
        try:
            served.start("abc", StudyWork)
            launched = study(served, "launch", tmp_path / "study.yaml", "--trial", "--json")
            assert json.loads(launched.stdout)["name"] == "findings-trial"
            request = served.store.find(None).request
            wait_for(lambda: all(served.site(n).study(request.id).offer.exists() for n in "abc"))
            served.approve_pictures(request, {"a": folders["a"]})
            wait_for(lambda: served.view(request).status.approved)
            table = json.loads(study(served, "sites", "findings-trial", "--json").stdout)["sites"]
            assert [(row["approval"], row["ready"]) for row in table.values()] == [
                ("approved", True),
                *[("waiting for approval", False)] * 2,
            ]
            served.approve_pictures(request, {name: folders[name] for name in "bc"})
            watched = study(served, "watch")
            assert (watched.returncode, watched.stdout.count("Rounds: 1 of 1")) == (0, 1)
            report = Path(re.search("Report: (.*)", watched.stdout)[1])
            assert "findings-trial" in report.read_text()
            wait_for(lambda: served.store.verdicts().sites)
            wait_for((served.site("b").path / "drift-schedule.json").exists)
        finally:
            server.terminate()
        assert server.wait(PATIENCE) == 0
    assert set(seen) == {(HOST, served.port)}

    assert study(served, "release", "--out", tmp_path / "release").returncode == 0
    assert read_release(tmp_path / "release").study.name == "findings-trial"
    stored = (path.read_bytes() for path in served.home.path.rglob("*") if path.is_file())
    assert b"Synthetic_Name" not in b"".join(stored)
    assert list(served.store.verdicts().sites) == ["a"]
    for name, verdicts in (("a", 1), ("b", 0)):
        site = served.site(name)
        assert len(list(site.study(request.id).drift.glob("reports/*.html"))) == 1
        assert [m.body.kind for m in read_ledger(site.ledger)].count("verdict") == verdicts
    assert "Drift verdicts, one word each" in html(served.audited("abc"))


@pytest.mark.parametrize(("phase", "code"), [(Phase.PARTIAL, 3), (Phase.FAILED, 1)])
def test_the_exit_code_says_how_a_study_ended(tmp_path, phase, code):
    homes = Homes(tmp_path)
    request = homes.launch()
    report = StudyStatus(phase=phase, missed={"c": 2}, cause="Why.", remedy="What to do.")
    report.save(homes.store.status_file(request.id))
    watched = study(homes, "watch", request.id[:6])
    assert watched.returncode == code
    assert "c was absent from 2 of the sums" in watched.stdout


def test_a_study_is_stopped_and_resumed_while_nothing_serves(tmp_path):
    homes = Homes(tmp_path)
    homes.launch()
    assert json.loads(study(homes, "stop", "points", "--json").stdout)["state"] == "stopped"
    assert "not running" in study(homes, "resume", "points").stderr
    listed = json.loads(study(homes, "status", "--json").stdout)
    assert (listed["serving"], listed["studies"][0]["state"]) == (False, "queued")
    assert study(homes, "sites").returncode == 1
    assert "Did you mean 'points'?" in study(homes, "status", "pionts").stderr


def test_the_readiness_table_fails_while_every_site_is_offline(make_served):
    served = make_served()
    served.serve()
    table = study(served, "sites")
    assert (table.returncode, "No site is in contact" in table.stderr) == (3, True)
    served.start("a")
    wait_for(lambda: served.presence("a") == "connected")
    assert study(served, "sites").returncode == 0


def test_a_full_disk_is_not_taken_for_a_server_that_has_ended(make_served, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def said():
        commands.status(served.home.path)
        return capsys.readouterr().err

    monkeypatch.setattr("fedward_server.service.WRITE_SECONDS", 0.05)
    served = make_served()
    served.serve()
    monkeypatch.setattr(ServerStatus, "save", refuse)
    monkeypatch.setattr(store, "SERVING_LASTS", timedelta(seconds=1))
    wait_for(lambda: "running, but cannot write" in said())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert "The coordinator's disk is full" in said()


def test_a_study_of_protocol_1_says_how_to_launch_it_again(make_served):
    served = make_served()
    request = served.launch()
    path = served.home.study(request.charter).charter
    charter = Charter.load(path)
    charter.model_copy(update={"protocol": 1}).save(path)
    served.serve(reports=True)
    failed = served.ended(request)
    assert "protocol version 1" in (path.parent / "report.html").read_text()
    assert "fedward study launch" in failed.status.remedy
    with pytest.raises(FedwardError, match="fedward study launch"):
        served.store.resume(failed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "launched before"),
        ({"sites": ["a", "b", "see"]}, "not an admitted site"),
        ({"sites": ["a", "b"]}, "have 2, need 3"),
        ({"quorum": 2}, "not between"),
        ({"min_cohort": 1}, "one site's numbers"),
        ({"grace_seconds": 5}, "this study needs all"),
    ],
)
def test_a_launch_that_cannot_be_is_explained(tmp_path, options, message):
    homes = Homes(tmp_path)
    homes.launch()
    with pytest.raises(InputError, match=message):
        homes.launch(**options)
    assert len(homes.store.studies()) == 1


def test_the_starter_file_states_the_defaults_and_overwrites_nothing(tmp_path):
    path = tmp_path / "no.yaml"
    assert (
        fedward("study", "new", path, "--modality", "echo", "--classes", "yes,#2").returncode == 0
    )
    starter, text = read_study(path), path.read_text()
    assert (starter.name, starter.classes) == ("no", ("yes", "#2"))
    assert fedward("study", "new", path).returncode == 2
    path.write_text(re.sub(r"(?m)^# (\w+:)", r"\1", text))
    assert path.read_text() != text
    assert read_study(path) == starter
