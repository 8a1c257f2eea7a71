"""How far a study is through its stages. Its rounds tell only of `train`, one of several."""

from fedward_core.charter import Charter
from fedward_server.desk import Desk, StudyView

STAGE_TITLES = {
    "count": "Counting patients",
    "pretrain": "Pre-training on clips",
    "train": "Training",
    "guided": "Training on Guided Grad-CAM images",
    "saliency": "Training on saliency images",
    "moments": "Standardising the joined features",
    "svm": "Fitting the SVM",
    "prototypes": "Averaging each defect's features",
    "detect": "Training the detector",
    "scale": "Fitting the temperature and feature scales",
    "calibrate": "Calibration round",
    "evaluate": "Evaluating",
}


def title_of(stage: str) -> str:
    return STAGE_TITLES.get(stage, f"Stage '{stage}'")


def stage_progress(desk: Desk, view: StudyView) -> str | None:
    """None before the first step and after the last."""
    if view.report.step is None or view.phase.has_release:
        return None
    plan = dict(Charter.load(desk.home / "studies" / view.order.id / "charter.json").plan)
    stage, _, step = view.report.step.partition("-")
    steps = f", step {int(step)} of at most {plan[stage]}" if plan[stage] > 1 else ""
    return f"{title_of(stage)} (stage {list(plan).index(stage) + 1} of {len(plan)}{steps})"
