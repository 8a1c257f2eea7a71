"""Follows the guides to enrolment and to further studies, over TLS on loopback."""

import re
import shlex
import shutil
from collections import Counter
from datetime import date
from pathlib import Path

import pytest

import fedward
from fedward_client.runtime import service
from fedward_client.runtime.overview import ApprovalState, studies_of
from fedward_client.runtime.study_work import StudyWork
from fedward_client.transport import supernode
from fedward_core.protocol.identity import fingerprint
from fedward_server.service import serve
from fedward_server.studies.listener import Listener
from tests.consortium.hospitals import Hospitals, add_patients
from tests.end_to_end.site.conftest import command  # noqa: F401
from tests.support.command import read_rows
from tests.support.served import HOST, Served, wait_for

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
OPENING, *STEPS = (GUIDES / "consortium.md").read_text().split("\n## ")
ENROLMENT = (GUIDES / "enrolment.md").read_text().partition("\n## ")[0]
HOSPITALS = ("north", "east", "south", "west")
ENROLLING = {1: HOSPITALS[:3], 3: HOSPITALS[3:]}
TINY = re.sub(r"(modality|classes|positive|repeatable): .*\n", "", Hospitals.FIRST)
GROWTH = {1: (60, date(2024, 1, 1)), 4: (40, date(2025, 1, 1)), 5: (12, date(2026, 1, 1))}
"""Before a step: how many patients each hospital adds, and from which day."""


class Parties(Served):
    """Each party has a folder, and `mail` carries files between them."""

    def __init__(self, folder, run, monkeypatch):
        super().__init__(folder, sites="")
        shutil.rmtree(self.home.path)
        self.folder, self.run, self.monkeypatch = folder, run, monkeypatch

    def desk(self, party):
        (desk := self.folder / "desks" / party).mkdir(parents=True, exist_ok=True)
        return desk

    def type(self, party, line, name):
        home = self.home if party == "coordinator" else self.site(party)
        line = line.replace("coordinator.example.org:8443", self.address).replace("north", name)
        line = line.replace("$FEDWARD_HOME", str(home.path))
        if "FINGERPRINT" in line:
            line = line.replace("FINGERPRINT", fingerprint(self.site(name).identity().public_key))
        if line == "fedward serve &":
            assert self.address in (self.home.path / "roster.json").read_text()
            listener = Listener()
            listener.wants_reports = False
            self._start(party, lambda s: serve(self.home, s, HOST, self.port, listener=listener))
            return wait_for(self.store.serving)
        if line == "fedward site run &":
            return self.start([party], StudyWork)
        if "site approve" in line:
            wait_for(lambda: ApprovalState.OFFERED in [each.state for each in studies_of(home)])
        self.monkeypatch.chdir(self.desk(party))
        self.monkeypatch.setenv("FEDWARD_HOME", str(home.path))
        said = self.run(*shlex.split(line)[1:], typed=b"y\ny\n", terminal=True)
        assert not said.code, f"{party}: {line}\n{said.out}\n{said.err}"
        self.mail(party)
        return said.out

    def mail(self, sender):
        for letter in self.desk(sender).glob("*.*.json"):
            name, kind, _ = letter.name.split(".")
            if (recipient := name if kind == "invitation" else "coordinator") != sender:
                shutil.copy(letter, self.desk(recipient))


@pytest.fixture
def parties(tmp_path, command, monkeypatch):  # noqa: F811
    monkeypatch.setattr(supernode, "HEARTBEAT_SECONDS", 0.3)
    monkeypatch.setattr(service, "RETRY_SECONDS", 0.1)
    parties = Parties(tmp_path, command, monkeypatch)
    yield parties
    parties.close()


def commands_in(text):
    return re.findall(r"^ *(fedward .*)", text, re.MULTILINE)


def enrol(parties, name):
    for line in commands_in(ENROLMENT)[0 if name == HOSPITALS[0] else 2 :]:
        parties.type(name if "fedward site" in line else "coordinator", line, name)


def follow(parties, step, members):
    """What each command of one step printed, as (party, line, output)."""
    for file, body in re.findall(r"```yaml\n# ([^\n]*)\n(.*?)```", step, re.DOTALL):
        (parties.desk("coordinator") / file).write_text(body + TINY * ("modality" in body))
    (approve,) = commands_in(OPENING)
    for line in commands_in(step):
        yield "coordinator", line, parties.type("coordinator", line, "")
        for name in members if "launch" in line else ():
            yield name, approve, parties.type(name, approve, name)


def test_the_worked_year(parties, tmp_path, without_pages):
    said, members = {}, []
    for number, step in enumerate(STEPS, 1):
        for seed, name in enumerate(HOSPITALS if number in GROWTH else (), 10 * number):
            add_patients(parties.desk(name) / "images", seed, *GROWTH[number])
        for name in ENROLLING.get(number, ()):
            enrol(parties, name)
            members.append(name)
        typed = follow(parties, step, members)
        said |= {(number, party, line.split()[-1]): text for party, line, text in typed}
        if number == 2:
            parties.type("north", "fedward site use first", "north")

    def splits(site, study):
        folder = parties.site(site).study(parties.store.find(study).request.id)
        return Counter(row["split"] for row in read_rows(folder.splits))

    home = parties.home.path
    everyone, benign, *_ = fedward.results(home, "first-census").census
    assert 170 <= everyone["patients"] <= 180 and 80 <= benign["patients"] <= 90
    assert "60 patients, 60 images" in said[1, "north", "images"]
    assert "This is a census" in said[1, "north", "images"]
    assert "Positive: malignant" in said[1, "coordinator", "watch"]
    assert "RISK OF REPEATING" not in said[2, "north", "images"]
    assert "One approval covers 3 settings" in said[2, "north", "images"]
    assert "The settings that were compared" in said[2, "coordinator", "watch"]
    assert [row["penalty"] for row in fedward.results(home, "first").sweep] == [0.1, 10, 100]
    assert splits("west", "external") == {"test": 60}
    assert splits("north", "external") == {"test": splits("north", "first")["test"]}
    assert splits("west", "second").keys() == {"train", "validation", "calibration", "test"}
    assert "Compared with the starting release" in said[4, "coordinator", "watch"]
    assert fedward.wait(home, "second").comparison[0]["value"] is not None
    assert splits("south", "later") == {"test": 12}
    assert "starting from second" in said[5, "coordinator", "$FEDWARD_HOME"]
    assert "not made" not in said[5, "coordinator", "$FEDWARD_HOME"].partition("7. ")[0]
    assert fedward.audit(parties.site("west").path, against=[home]).ok

    site = ("--home", parties.site("north").path, "--json")
    status = parties.run("site", "status", *site).json
    assert {each["state"] for each in status["studies"]} == {"finished"}
    assert [each["study"] for each in status["drift"]] == ["first"]
    for study, text in (("first-census", "The census found"), ("external", "This is a test of")):
        out = tmp_path / study
        assert parties.run("study", "report", study, "--home", home, "--out", out).code == 0
        assert text in (out / "report.html").read_text()

    launched = fedward.launch(parties.desk("coordinator") / "second.yaml", home, census=True)
    with pytest.raises(TimeoutError, match="'second-census' has not ended"):
        fedward.wait(home, launched, timeout=0)
    parties.store.stop(parties.store.find(launched.id))
    with pytest.raises(fedward.FedwardError, match="is stopped"):
        fedward.wait(home)
