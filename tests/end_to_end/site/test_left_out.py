"""A site that a repeat omits or adds must agree, and a site that is most of a sum is told."""

import pytest

from fedward_client.consent.approval import approve
from fedward_client.consent.overlap import SINGLED_OUT, Disclosure, omitted_sites
from fedward_client.consent.share import check_share
from fedward_client.home import Approval, Policy
from fedward_core.errors import InputError
from fedward_core.protocol.messages import Code
from fedward_core.study.splits import Split
from fedward_server.studies.store import Phase, Presence
from tests.strategies.audit.rogue import FOUR_SITES, Rogue
from tests.support.in_process import STUDY, PointsWork, patients
from tests.support.served import wait_for

SHORT = STUDY.model_copy(update={"rounds": 1})
AGAIN = SHORT.model_copy(update={"name": "again"})


def disclose(output, charter, sites, patient="the same"):
    """As `site approve` does, from the patients that it reads."""
    for name in sites:
        record = {"study": "points", "sites": sites, "marks": {patient}, "data": "0" * 64}
        Disclosure(charter=charter, **record).remember(output.site(name))


def test_a_repeat_waits_for_the_site_that_it_omits_and_the_one_that_it_adds(served, command):
    served.admit("d")
    served.serve()
    served.start("abcd")
    first = served.launch(SHORT, sites="abc")
    disclose(served.output, first.charter, first.sites)
    assert served.ended(first).phase == Phase.COMPLETE
    again = served.launch(AGAIN, sites="abd", approved=False)
    disclose(served.output, again.charter, again.sites)
    served.approve(again, "abd")
    home = served.site("d")
    folder = home.study(again.charter)
    wait_for(folder.singled_out.exists)
    wait_for(
        lambda: served.view(again).status.waiting_for == dict.fromkeys("cd", Presence.UNAPPROVED)
    )
    assert not any(served.site(name).study(again.charter).has_begun() for name in "abcd")
    assert "waiting for approval" in command("site", "status", "--home", home.path).out
    assert "SINGLED OUT" in command("site", "approve", "--show", "--home", home.path).out

    approval, (disclosure,) = Approval.load(folder.approval), home.disclosures.iterdir()
    given = (home, approval.charter, approval.data, "0" * 64, Disclosure.load(disclosure))
    with pytest.raises(InputError, match="THIS SITE'S OWN totals"):
        approve(*given)
    approve(*given, [SINGLED_OUT])
    wait_for(lambda: served.view(again).status.waiting_for == {"c": Presence.UNAPPROVED})

    at_c = ("--home", served.site("c").path)
    assert "THIS SITE IS LEFT OUT" in command("site", "approve", "--show", *at_c).out
    assert command("site", "approve", "--hash", again.charter, *at_c).code == 0
    assert served.ended(again).phase == Phase.COMPLETE
    assert "again" not in command("site", "status", *at_c).out
    served.end(*"abcd")
    served.audited("abcd")


def test_the_others_refuse_a_coordinator_that_adds_a_site_without_asking(make_federation):
    three = make_federation(sites=dict.fromkeys("abc", patients()), study=SHORT)
    disclose(three.output, three.charter.digest(), three.charter.sites)
    Rogue(three).ledger.close()
    three.close()
    four = type(three)(three.output.path, FOUR_SITES, AGAIN)
    disclose(four.output, four.charter.digest(), four.charter.sites)
    rogue = Rogue(four, until=None)
    assert rogue.compute("a")["a"].body.code == Code.OMITTED_SITE
    rogue.ledger.close()
    four.close()


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ("a repeat", Code.OMITTED_SITE),
        ("the first is under way, and has sent nothing", Code.OMITTED_SITE),
        ("other patients", None),
        ("the first never began", None),
        ("d has departed", None),
    ],
)
def test_the_others_refuse_a_coordinator_that_does_not_ask(make_federation, case, code):
    four = make_federation(sites=FOUR_SITES, study=SHORT)
    disclose(four.output, four.charter.digest(), four.charter.sites)
    first = Rogue(four, until=None if case.startswith("the first") else "train")
    if "under way" in case:
        first.compute("abcd")
    first.ledger.close()
    four.close()
    three = type(four)(four.output.path, dict.fromkeys("abc", patients()), AGAIN)
    patient = case if case == "other patients" else "the same"
    disclose(three.output, three.charter.digest(), three.charter.sites, patient)
    if case == "d has departed":
        three.output.site("a").policy_file.write_text("departed_sites: [d]\n")
    rogue = Rogue(three, until=None)
    assert getattr(rogue.compute("a")["a"].body, "code", None) == code
    rogue.ledger.close()
    three.close()


def test_a_study_of_other_patients_does_not_stand_for_an_omitted_sites_consent(make_federation):
    """Otherwise the first two studies' sums less the third's would be d's."""
    federation = make_federation(sites=FOUR_SITES, study=SHORT)
    home, four = federation.output.site("a"), federation.charter.sites
    three = {name: four[name] for name in "abc"}
    for digit, sites, marks in (("1", four, "x"), ("2", three, "y"), ("3", three, "xy")):
        record = {"study": "points", "sites": sites, "marks": set(marks), "data": "0" * 64}
        Disclosure(charter=digit * 64, **record).remember(home)
    assert omitted_sites(home, "3" * 64) == {"d": four["d"]}
    federation.close()


def test_a_site_with_most_of_the_patients_waits_after_the_count(served, command):
    class Sized(PointsWork):
        def __init__(self, home, approval, progress):
            sizes = patients(train=900 if home.path.name == "a" else 30)
            super().__init__(approval.charter, ord(home.path.name), sizes)
            self.home, self.folder = home, home.study(approval.charter.digest())

        def vector(self, request, state):
            if state.counts:
                own, counted = self.cases(Split.TRAIN), state.counts[Split.TRAIN]
                check_share(self.home, self.folder, own.patient_count, counted.patients)
            return super().vector(request, state)

    served.serve()
    served.start("abc", Sized)
    study, home = served.launch(SHORT), served.site("a")
    steps = served.home.study(study.charter).path / "steps"
    wait_for(lambda: served.view(study).status.waiting_for == {"a": Presence.UNAPPROVED})
    assert [path.name for path in steps.iterdir()] == ["count-0001"]
    terms = command("site", "approve", "--show", "--home", home.path).out
    assert "MOST OF THE SUM: This site has about 94%" in terms
    home.policy_file.write_text(Policy(max_share=1).as_yaml())
    assert served.ended(study).phase == Phase.COMPLETE
