"""What may go wrong between a release's arrival and its being stored, and a withdrawal after."""

import pytest

from fedward.simulation.output import Output
from fedward_client.consent.withdrawal import withdraw
from fedward_client.data.load import load_site
from fedward_client.drift.reference import Rows
from fedward_client.evaluation.gain import GAIN_FILE, Gain
from fedward_client.runtime import study_work
from fedward_core.protocol.messages import Code, Refusal
from fedward_server.protocol.session import SiteRefused
from tests.support.small_study import STUDY, finished


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """Training alone diverges everywhere. At the last site, a patient withdraws meanwhile."""
    root, calls = tmp_path_factory.mktemp("finishing"), []
    output = Output(root / "out")

    def diverge(learner, initial):
        calls.append(learner)
        if len(calls) == 3:
            withdraw(output.site("third"), "0.png")
        raise Refusal(Code.OUT_OF_RANGE, "A value is not finite.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study_work, "alone_logits", diverge)
        with pytest.raises(SiteRefused, match=r"third .*not-approved"):
            finished(root, STUDY.model_copy(update={"rounds": 1}), large=30)
    return output


def test_a_site_whose_training_alone_diverges_still_takes_the_release(output):
    (folder,) = output.site("small").studies()
    assert folder.has_release() and not Gain.load(folder.path / GAIN_FILE).trained_alone


def test_a_withdrawal_during_training_alone_is_not_undone(output):
    (folder,) = output.site("third").studies()
    assert not (folder.has_release() or folder.drift.exists() or folder.results.exists())


def test_a_patient_leaves_a_reference_that_knew_them_only_as_a_file(output):
    home, export = output.site("small"), output.path.parent / "small"
    (folder,) = home.studies()
    file = Rows.load(folder.drift).entries[0].file
    (export / "labels.csv").write_text(f"file,label,patient\n{file},mass,MRN-1\n")
    load_site(export, STUDY, home.cache)
    assert withdraw(home, "MRN-1").reference_images == 1
    assert file not in {entry.file for entry in Rows.load(folder.drift).entries}
