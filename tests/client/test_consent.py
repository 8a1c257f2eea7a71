import pytest

from fedward_client.consent.approval import approve
from fedward_client.consent.enrolment import join
from fedward_client.home import DataSource
from fedward_core.errors import InputError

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
