"""How far a study is through its stages. Its rounds tell only of `train`, one of several."""

from fedward_core.study.charter import Charter
from fedward_server.studies.store import StudyStore, StudyView


def stage_progress(store: StudyStore, view: StudyView) -> str | None:
    """None before the first step and after the last."""
    if view.status.step is None or view.phase.has_release:
        return None
    plan = dict(Charter.load(store.study_folder(view.request.id) / "charter.json").plan)
    stage, _, step = view.status.step.partition("-")
    steps = f", step {int(step)} of at most {plan[stage]}" if plan[stage] > 1 else ""
    title = view.status.stage_title or stage
    return f"{title} (stage {list(plan).index(stage) + 1} of {len(plan)}{steps})"
