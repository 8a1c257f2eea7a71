import pytest

from fedward.cli.study_text import headline
from fedward_server.desk import Phase, Report, now
from fedward_server.status_page import page
from tests.in_process import STUDY
from tests.served import Homes


@pytest.mark.parametrize(
    ("phase", "step", "stage"),
    [
        (Phase.AWAITING_APPROVAL, None, None),
        (Phase.RUNNING, "count-0001", "Counting patients (stage 1 of 5)"),
        (Phase.WAITING, "train-0003", "Training (stage 2 of 5, step 3 of at most 8)"),
        (Phase.COMPLETE, "evaluate-0001", None),
    ],
)
def test_a_study_says_how_far_it_is_through_its_stages(tmp_path, phase, step, stage):
    homes = Homes(tmp_path, ("north", "east", "south"))
    order = homes.launch(STUDY.model_copy(update={"rounds": 8}))
    Report(phase=phase, step=step, ended=now()).save(homes.desk.report_file(order.id))
    said = headline(homes.desk, homes.desk.study(order.id))
    if stage:
        assert said == f"{phase} at {step}. {stage}"
        assert stage in page(homes.desk)
    else:
        assert said == phase
        assert "(stage " not in page(homes.desk)
