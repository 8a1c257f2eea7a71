"""The protocol of a recalibration, with an honest coordinator and with a dishonest one."""

import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from fedward.simulation.output import Output
from fedward_client.consent.approval import approve
from fedward_client.consent.enrolment import join
from fedward_client.home import DataSource
from fedward_core.errors import InputError
from fedward_core.protocol.identity import Identity
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Code, Open
from fedward_core.study.release import MANIFEST_FILE, SignedManifest, read_release
from fedward_core.study.splits import Split
from fedward_server.protocol import study_run
from fedward_server.protocol.session import SiteRefused
from fedward_server.studies.charter import launch
from fedward_strategies import evidence
from fedward_strategies.audit.bundle import export
from fedward_strategies.audit.report import html
from fedward_strategies.audit.results import Check, Status
from fedward_strategies.audit.verify import audit
from fedward_strategies.driver import GlobalWeights
from tests.strategies.audit.rogue import rewrite
from tests.support.in_process import LAYOUT, STUDY, Federation, PointsWork, patients

AGAIN = STUDY.model_copy(update={"name": "again", "confidence": 0.85})


class Recalibrating(Federation):
    """Sites a, b and c have trained a model. Site d has joined since."""

    def __init__(self, trained, folder):
        self.output = Output(shutil.copytree(trained.output.path, folder))
        self.charter, self.intercept = trained.charter, trained.intercept
        self.sites, self.work = {}, {}
        self.home = self.output.coordinator
        self.trained = read_release(self.output.release)
        self.base = SignedManifest.load(self.output.release / MANIFEST_FILE)
        key = join(self.output.site("d"), "d", self.charter.coordinator)
        self.keys = self.charter.sites | {"d": key}
        for name in self.keys:
            self.restart(name)

    def launch(self, base=None, study=AGAIN, weights=None):
        weights = self.trained.weights if weights is None else weights
        self.offered = base or self.base
        self.charter = launch(self.home, study, self.keys, LAYOUT, weights, base=self.offered)

    def offer(self, site, **changes):
        opened = Open(charter=self.charter, base=self.offered).model_copy(update=changes)
        with closing(Ledger(self.home.ledger, self.home.identity())) as ledger:
            return ledger.receive(self.answer(site, ledger.send(opened)), self.keys[site]).body.code

    def approve(self, sites="abcd", new=45):
        for name in sites:
            assert self.offer(name) == Code.NOT_APPROVED
            self.work[name] = PointsWork(self.charter, ord(name), patients(0, 0, new, 15))
            approve(self.output.site(name), self.charter, DataSource(folder=""), "0" * 64)

    def forged(self, identity=None, **calibration):
        changed = self.base.manifest.calibration.model_copy(update=calibration)
        manifest = self.base.manifest.model_copy(update={"calibration": changed})
        signature = (identity or self.home.identity()).sign(manifest)
        return SignedManifest(manifest=manifest, signature=signature)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with closing(Federation(tmp_path_factory.mktemp("trained"))) as made:
        made.run()
    return made


@pytest.fixture
def federation(trained, tmp_path):
    with closing(Recalibrating(trained, tmp_path / "out")) as made:
        yield made


def details(home):
    return " ".join(finding.detail for finding in audit(home.path).findings)


def test_it_keeps_the_model_sets_new_thresholds_and_passes_every_audit(federation, tmp_path):
    federation.launch()
    federation.approve()
    outcome = federation.run()
    stages = {summed.context.step.stage for summed in outcome.sums}
    assert stages == {"count", "calibrate", "evaluate"}
    assert set(outcome.state.counts) == {Split.CALIBRATION, Split.TEST}
    old, new = federation.base.manifest, read_release(federation.output.release).manifest
    assert (new.charter.base, new.weights) == (old.digest(), old.weights)
    assert new.calibration.temperature == old.calibration.temperature != 1
    assert new.calibration.scaling == old.calibration.scaling
    assert new.calibration.thresholds(0.9) != old.calibration.thresholds(0.9)
    assert (new.calibration.baselines.patients, new.evaluation.patients) == pytest.approx(
        (180, 60), abs=6
    )
    card = (federation.output.release / "model-card.md").read_text()
    assert old.digest() in card and "new patients" in card and "85%" in card
    assert "at a, b, c." in card and "0 rounds" not in card

    sites = [federation.output.site(name).path for name in "abcd"]
    assert all(audit(site).ok for site in sites)
    export(federation.home.path, tmp_path / "bundle", full=True)
    result = audit(tmp_path / "bundle", sites)
    assert result.checks(Status.PASSED) == list(Check)
    assert html(result).count("This is a recalibration of study points (") == 1


def test_too_few_new_patients_end_it_at_the_count(federation):
    federation.launch()
    federation.approve(new=1)
    with pytest.raises(InputError, match=r"calibration split: have about \d, need 10"):
        federation.run()
    assert [str(request.step) for request in federation.work["a"].requests] == ["count-0001"]


def test_a_site_keeps_no_offer_whose_base_is_unsound(federation, tmp_path):
    federation.launch()
    assert federation.offer("d", base=None) == Code.BAD_RELEASE
    assert federation.offer("d", base=federation.forged(temperature=9.0)) == Code.BAD_RELEASE
    for unsound in (
        {"base": federation.forged(Identity.at(tmp_path / "stranger.pem"))},
        {"weights": federation.trained.weights + 1},
        {"study": AGAIN.model_copy(update={"classes": ("c", "b", "a")})},
    ):
        federation.launch(**unsound)
        assert federation.offer("d") == Code.BAD_RELEASE
    assert not federation.output.site("d").studies()
    said = details(federation.output.site("d"))
    assert all(part in said for part in ("names", "not signed", "other weights", "'classes'"))


def test_a_recalibration_is_no_base(federation):
    federation.launch()
    federation.approve()
    federation.run()
    federation.launch(SignedManifest.load(federation.output.release / MANIFEST_FILE))
    assert federation.offer("a") == Code.BAD_RELEASE


def test_a_member_and_the_audit_catch_a_second_base_that_the_coordinator_signed(federation):
    federation.launch(federation.forged(temperature=9.0))
    federation.approve("d")
    with pytest.raises(InputError, match="not the one that this site received"):
        federation.approve("a")
    for home in (federation.home, federation.output.site("a")):
        assert "not one that the ledger records" in details(home)


@pytest.mark.parametrize("part", ["weights", "temperature", "scaling"])
def test_a_site_refuses_a_recalibration_that_leaves_the_base(federation, monkeypatch, part):
    federation.launch()
    federation.approve()
    scaling = federation.base.manifest.calibration.scaling
    change = {
        "weights": {"model": GlobalWeights.of(federation.trained.weights + 1)},
        "temperature": {"temperature": 9.0},
        "scaling": {"scaling": scaling.model_copy(update={"mean": scaling.variance})},
    }[part]

    def altered(*where):
        state = evidence.initial_state(*where)
        return replace(state, **change)

    monkeypatch.setattr(study_run, "initial_state", altered)
    with pytest.raises(SiteRefused, match=r"outside-plan|bad-release"):
        federation.run()
    assert not federation.output.site("a").study(federation.charter.digest()).has_release()
    assert f"differs in its {part} from the base" in details(federation.home)


def test_a_site_that_saw_no_request_still_holds_the_release_to_the_base(federation):
    federation.launch()
    forged = federation.forged(temperature=9.0).manifest
    release = forged.model_copy(update={"charter": federation.charter})
    faults = evidence.contradictions(release, [], federation.base)
    assert "The release differs in its temperature from the base release." in faults


def test_the_audit_catches_a_base_swapped_afterwards(federation):
    federation.launch()
    federation.approve()
    federation.run()
    stored, other = (
        federation.home.study(federation.charter.digest()).base,
        federation.forged(temperature=9.0),
    )
    other.save(stored)
    assert "base.json is not the file that the ledger records" in details(federation.home)

    def swap(body):
        return [
            body.model_copy(update={"base": other})
            if isinstance(body, Open) and body.base
            else body
        ]

    rewrite(federation.home, swap)
    assert "not the one that the charter names" in details(federation.home)
