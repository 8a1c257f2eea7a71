import pytest

from fedward_client.consent.approval import approve, standing_approval
from fedward_client.consent.enrolment import join
from fedward_client.consent.peers import peers_file
from fedward_client.consent.terms import terms_of
from fedward_client.home import DataSource, Policy
from fedward_core.errors import InputError
from fedward_core.protocol.identity import fingerprint
from fedward_core.protocol.messages import Refusal
from fedward_strategies.charter import draw_up_charter
from fedward_strategies.recipes.study_file import new_study
from tests.strategies.audit.rogue import Rogue
from tests.support.in_process import HEAD_LAYOUT, STUDY

STRANGER = "1" * 64


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda charter: {"coordinator": STRANGER}, "other keys"),
        (lambda charter: {"sites": charter.sites | {"a": STRANGER}}, "other keys"),
        (lambda charter: {"sites": charter.sites | {"b": charter.sites["c"]}}, "two parties"),
        (lambda charter: {"sites": charter.sites | {"b": charter.coordinator}}, "two parties"),
        (lambda charter: {"quorum": 2}, "2 of its 3 sites"),
        (lambda charter: {"min_cohort": 2}, "policy asks for 3"),
    ],
)
def test_a_charter_that_weakens_the_sum_is_not_approved(make_federation, tmp_path, change, message):
    federation = make_federation()
    home = federation.output.site("a")
    charter = federation.charter.model_copy(update=change(federation.charter))
    with pytest.raises(InputError, match=message):
        approve(home, charter, DataSource(folder=tmp_path), "0" * 64)
    assert not home.study(charter.digest()).approval.exists()


def test_joining_again_keeps_the_key_and_never_changes_the_coordinator(make_federation):
    federation = make_federation()
    home, charter = federation.output.site("a"), federation.charter
    assert join(home, "a", charter.coordinator) == charter.sites["a"]
    with pytest.raises(InputError, match="another federation"):
        join(home, "a", STRANGER)


def test_a_plan_longer_than_the_rounds_that_the_noise_is_set_for(make_federation, tmp_path):
    private = new_study(
        name="p", modality="echo", classes=STUDY.classes, pretrained=False, epsilon=1
    )
    federation = make_federation()
    keys = (federation.charter.coordinator, federation.charter.sites)
    honest = draw_up_charter(private, *keys, HEAD_LAYOUT, "0" * 64)
    longer = tuple((stage, 1000 if stage == "train" else n) for stage, n in honest.plan)
    home, data = federation.output.site("a"), DataSource(folder=tmp_path)
    with pytest.raises(InputError, match="plan is not what its study file gives"):
        approve(home, honest.model_copy(update={"plan": longer}), data, "0" * 64)
    averaging = private.model_copy(update={"edition": 1, "folds": 0})
    with pytest.raises(InputError, match="which no epsilon covers"):
        approve(home, honest.model_copy(update={"study": averaging}), data, "0" * 64)
    approve(home, honest, data, "0" * 64)


@pytest.mark.parametrize(
    ("key", "change", "warning"),
    [
        ("allow_unknown_weights", {"unknown_weights": True}, "UNKNOWN WEIGHTS"),
        (
            "allow_repeatable_noise",
            {"study": STUDY.model_copy(update={"repeatable": True})},
            "REPEATABLE",
        ),
    ],
)
def test_what_needs_the_policy_is_spelt_out(make_federation, tmp_path, key, change, warning):
    federation = make_federation()
    home, charter = federation.output.site("a"), federation.charter.model_copy(update=change)
    assert warning in str(terms_of(home, charter))
    assert warning not in str(terms_of(home, federation.charter))
    with pytest.raises(InputError, match=key):
        approve(home, charter, DataSource(folder=tmp_path), "0" * 64)
    home.policy_file.write_text(Policy(**{key: True}).as_yaml())
    approve(home, charter, DataSource(folder=tmp_path), "0" * 64)


def test_a_plug_in_is_bound_by_the_hash_of_its_code(make_federation, tmp_path, monkeypatch):
    (info := tmp_path / "ours-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ours\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fedward.strategies]\nours = our_plug_in:Ours\n")
    (package := tmp_path / "our_plug_in").mkdir()
    (package / "__init__.py").write_text("from fedward_strategies.strategy import Strategy as Ours")
    (package / "helper.py").write_text("RATE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    federation = make_federation(study=STUDY.model_copy(update={"strategy": "ours"}))
    home, charter = federation.output.site("a"), federation.charter
    assert standing_approval(home, charter.digest())
    (package / "helper.py").write_text("RATE = 2")
    with pytest.raises(Refusal, match="other code here"):
        standing_approval(home, charter.digest())
    (info / "entry_points.txt").unlink()
    assert charter.plugins["strategies"] in str(terms_of(home, charter))


def test_a_peers_key_is_compared_once_and_a_new_one_needs_its_fingerprint(
    make_federation, tmp_path
):
    federation = make_federation()
    home, data = federation.output.site("a"), DataSource(folder=tmp_path)
    sites = federation.charter.sites | {"b": STRANGER, "d": "2" * 64}
    charter = federation.charter.model_copy(update={"sites": sites, "quorum": 4})
    for _ in ("with the file", "as a home of 0.1.0"):
        _, _, b, c, d = terms_of(home, charter)["Who is in it"]
        assert ("KEY CHANGED" in b, "as approved before" in c, "NEW" in d) == (True, True, True)
        with pytest.raises(InputError, match="another key for b"):
            approve(home, charter, data, "0" * 64, accepted_keys=[fingerprint("2" * 64)])
        peers_file(home).unlink(missing_ok=True)
    approve(home, charter, data, "0" * 64, accepted_keys=[fingerprint(STRANGER)])
    assert str(terms_of(home, charter)).count("as approved before") == 3


def test_other_data_can_be_approved_until_something_has_left(make_federation, tmp_path):
    federation = make_federation()
    home, charter = federation.output.site("a"), federation.charter
    rogue = Rogue(federation, until=None)
    rogue.compute("abc")
    approve(home, charter, DataSource(folder=tmp_path), "1" * 64)
    rogue.mask(rogue.compute("abc", attempt=2), "a", attempt=2)
    rogue.ledger.close()
    with pytest.raises(InputError, match="differ from those approved"):
        approve(home, charter, DataSource(folder=tmp_path), "2" * 64)
