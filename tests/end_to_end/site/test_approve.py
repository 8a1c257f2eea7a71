import pytest

from fedward_client.consent.approval import standing_approval
from fedward_client.consent.terms import terms_of
from fedward_client.policy import Policy
from fedward_client.runtime.study_work import StudyWork
from fedward_core.errors import InputError
from fedward_core.progress import silent
from fedward_core.protocol.identity import fingerprint
from fedward_core.protocol.messages import Refusal
from fedward_core.study.config import Study
from tests.client.data.made import save, speckle
from tests.end_to_end.site.ward import STUDY, Ward


@pytest.fixture
def ward(served, command, tmp_path):
    return Ward(served, command, tmp_path / "export")


def test_without_a_terminal_only_the_whole_hash_approves(ward):
    charter = ward.offer()
    said = ward.site("approve", "--data", ward.export)
    assert (said.code, f"--hash {charter.digest()}" in said.err) == (2, True)
    for key in (charter.coordinator, *charter.sites.values()):
        assert fingerprint(key) in said.out
    for wrong in ("", charter.digest()[:16], "f" * 64):
        assert ward.site("approve", STUDY.name, "--data", ward.export, "--hash", wrong).code == 2
    assert ward.states() == ["waiting for approval"]
    assert ward.approve(charter).json["state"] == "approved"
    assert standing_approval(ward.home, charter.digest()).data.folder == ward.export


@pytest.mark.parametrize(
    ("typed", "state"), [(b"y\n", "approved"), (b"\n", "waiting for approval")]
)
def test_at_a_terminal_the_default_is_no(ward, typed, state):
    ward.offer(trainable="head", folds=5)
    said = ward.site("approve", "--data", ward.export, typed=typed, terminal=True)
    assert "12 patients, 12 images" in said.out
    assert ward.states() == [state]


def test_every_setting_is_shown_and_none_can_drive_the_terminal(ward):
    charter = ward.offer(name="a\x1b[2Jb\nApproved", personalise=False)
    text = ward.site("approve", "--show").out
    assert "\x1b" not in text and "\nApproved" not in text
    assert "\x1b" not in ward.site("status").out
    does = next(iter(terms_of(ward.home, charter).values()))
    under_other_headings = {"recipe_options", "start_from", "sweep", "census"}
    only_of_a_number = {"target", "measure", "cutoff"}
    keys = Study.model_fields.keys() - under_other_headings - only_of_a_number
    assert len(does) == len(keys) + len(charter.study.recipe_options)
    assert not [line for line in does if line.split()[0] in Study.model_fields], "it lacks words"


def test_a_plug_in_that_is_not_installed_is_named_and_not_approved(ward):
    charter = ward.offer()
    foreign = charter.study.model_copy(update={"strategy": "their-own"})
    said = ward.approve(foreign_charter := ward.offer(charter={"study": foreign}))
    assert (said.code, "their-own" in said.err) == (2, True)
    assert "PLUG-IN, whose code" in ward.site("approve", foreign_charter.digest(), "--show").out


def test_a_smaller_quorum_is_spelt_out_and_needs_the_policy(ward):
    ward.served.admit("d")
    charter = ward.offer(charter={"quorum": 3})
    assert "SMALLER QUORUM" in ward.site("approve", "--show").out
    assert "allow_absent_sites" in ward.approve(charter).err
    assert ward.site("policy", "-", typed=b"allow_absent_sites: true\n").code == 0
    assert ward.approve(charter).code == 0


def test_a_stricter_policy_and_a_refusal_count_at_once(ward):
    charter = ward.offer()
    ward.site("policy", "-", typed=b"min_patients: 13\n")
    assert "have 12, need 13" in ward.approve(charter).err
    ward.site("policy", "-", typed=Policy().as_yaml().encode())
    assert ward.approve(charter).code == 0
    ward.site("policy", "-", typed=b"min_cohort: 4\n")
    with pytest.raises(Refusal, match="policy asks for 4"):
        standing_approval(ward.home, charter.digest())
    assert ward.site("policy", "-", typed=b"min_cohort: 1\n").code == 2
    assert ward.home.policy().min_cohort == 4
    ward.site("approve", STUDY.name, "--decline")
    with pytest.raises(Refusal, match="declined"):
        standing_approval(ward.home, charter.digest())


def test_the_same_data_and_sites_bring_no_new_risk(ward):
    assert ward.approve(ward.offer()).code == 0
    assert ward.approve(ward.offer(image_size=48, classes=("malignant", "benign"))).code == 0


@pytest.mark.parametrize("change", ["a site", "a patient", "a label"])
def test_repeating_a_sum_after_a_change_needs_the_risk_accepted(ward, change):
    ward.approve(ward.offer())
    if change == "a site":
        ward.served.admit("d")
    elif change == "a patient":
        ward.write(ward.export, range(13))
    else:
        ward.sheet.write_text(ward.sheet.read_text().replace("benign", "malignant", 1))
    again = ward.offer(name="again")
    said = ward.approve(again)
    risk = "a single site's counts" if change == "a site" else "added, changed or withdrawn"
    assert (said.code, risk in said.err, "--accept-repeat" in said.err) == (2, True, True)
    assert ward.approve(again, "--accept-repeat").code == 0
    (accepted,) = standing_approval(ward.home, again.digest()).accepted_risks
    assert risk in accepted


@pytest.mark.parametrize("begun", [False, True])
def test_a_declined_study_is_remembered_only_if_it_began(ward, begun):
    ward.approve(first := ward.offer())
    if begun:
        ward.begin(first)
    ward.site("approve", first.digest(), "--decline")
    ward.write(ward.export, range(13))
    assert ward.approve(ward.offer(name="again")).code == (2 if begun else 0)


def test_one_site_serves_two_studies_on_two_datasets(ward, tmp_path):
    ward.write(other := tmp_path / "other", range(100, 111))
    first, second = ward.offer(), ward.offer(name="other")
    assert "Several studies" in ward.site("approve").err
    assert ward.approve(first).code == ward.approve(second, "--data", other).code == 0
    splits = [ward.home.study(each.digest()).splits.read_text() for each in (first, second)]
    assert [("MRN-3," in text, "MRN-103," in text) for text in splits] == [(1, 0), (0, 1)]
    checked = ward.command("check", other, "--study", "other", "--home", ward.home.path, "--json")
    assert checked.json["patients"] == 11


def test_a_changed_file_is_named_and_can_be_approved_again_before_any_sum(ward):
    ward.approve(charter := ward.offer())
    save(ward.export / "3.png", speckle(300))
    approval = standing_approval(ward.home, charter.digest())
    with pytest.raises(InputError, match=r"3\.png"):
        StudyWork(ward.home, approval, silent)
    assert ward.approve(charter).code == 0
    assert standing_approval(ward.home, charter.digest()).data_digest != approval.data_digest
