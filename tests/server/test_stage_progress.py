import pytest

from fedward.cli.study.formatting import headline
from fedward_server.status.page import page
from fedward_server.studies.store import Phase, StudyStatus, now
from tests.support.in_process import STUDY
from tests.support.served import Homes


@pytest.mark.parametrize(
    ("phase", "step", "stage"),
    [
        (Phase.AWAITING_APPROVAL, None, None),
        (Phase.RUNNING, "count-0001", "Counting patients (stage 1 of 6)"),
        (Phase.WAITING, "train-0003", "Training (stage 2 of 6, step 3 of at most 8)"),
        (Phase.COMPLETE, "evaluate-0001", None),
    ],
)
def test_a_study_says_how_far_it_is_through_its_stages(tmp_path, phase, step, stage):
    homes = Homes(tmp_path, ("north", "east", "south"))
    order = homes.launch(STUDY.model_copy(update={"rounds": 8}))
    StudyStatus(
        phase=phase, step=step, stage_title=stage and stage.split(" (")[0], ended=now()
    ).save(homes.store.status_file(order.id))
    said = headline(homes.store, homes.store.study(order.id))
    if stage:
        assert said == f"{phase} at {step}. {stage}"
        assert stage in page(homes.store)
    else:
        assert said == phase
        assert "(stage " not in page(homes.store)
