import pytest

from fedward_client.consent.approval import standing_approval
from fedward_core.protocol.messages import Refusal
from fedward_server.studies.submit import as_trial
from tests.end_to_end.site.ward import STUDY, Ward

PRIVATE = {"trainable": "head", "patience": 0, "folds": 1}


@pytest.fixture
def ward(served, command, tmp_path):
    ward = Ward(served, command, tmp_path / "export")
    assert ward.site("policy", "-", typed=b"max_epsilon: 4\n").code == 0
    return ward


def test_a_site_with_a_budget_approves_no_study_without_noise(ward):
    assert "not differentially private" in ward.approve(ward.offer()).err


def test_the_budget_counts_across_studies_and_a_declined_one_gives_its_share_back(ward):
    first = ward.offer(name="first", epsilon=3, **PRIVATE)
    assert ward.approve(first).code == ward.approve(first).code == 0
    second = ward.offer(name="second", epsilon=1.5, **PRIVATE)
    assert "have taken 3 of 4" in ward.approve(second).err
    assert "Other studies have taken 3" in ward.site("approve", "second", "--show").out
    ward.site("approve", "first", "--decline")
    assert ward.approve(second).code == 0
    assert "have taken 1.5 of 4" in ward.approve(first).err


def test_a_trial_leaves_the_budget_for_the_real_run(ward):
    study = STUDY.model_copy(update={"epsilon": 3.9, **PRIVATE})
    trial = as_trial(study)
    assert [ward.approve(ward.offer(**dict(each))).code for each in (trial, study)] == [0, 0]
    assert as_trial(STUDY).epsilon is None


def test_a_study_that_has_begun_stays_spent_and_a_lower_budget_counts_at_once(ward):
    first = ward.offer(name="first", epsilon=3, **PRIVATE)
    ward.approve(first)
    ward.site("policy", "-", typed=b"max_epsilon: 2\n")
    with pytest.raises(Refusal, match="exceeds this site's budget"):
        standing_approval(ward.home, first.digest())
    ward.begin(first)
    ward.site("approve", "first", "--decline")
    assert ward.approve(ward.offer(name="second", epsilon=1, **PRIVATE)).code == 2
