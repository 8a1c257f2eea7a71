"""The page that travels with a release and says what it is and is not good for."""

from collections import Counter

from fedward_core.protocol.identity import fingerprint
from fedward_core.protocol.messages import Step
from fedward_core.report import render
from fedward_core.study.charter import MIN_PATIENTS, Charter
from fedward_core.study.release import Manifest
from fedward_core.study.splits import Split
from fedward_server.report import statements
from fedward_strategies.consortium.sweep import chosen_study
from fedward_strategies.consortium.tables import tables_of
from fedward_strategies.driver import StudyState
from fedward_strategies.licence import weights_licence
from fedward_strategies.recipes import options_of, plan_in
from fedward_strategies.shared_results import MEASURES, decision_figures, wording_of
from fedward_strategies.stages.calibrate import UPPER, CalibrateStage
from fedward_strategies.statistics.conformal import outcome_names
from fedward_strategies.statistics.small_counts import COUNT_STEP
from fedward_strategies.statistics.task import task_of


def model_card(
    charter: Charter, state: StudyState, base: Manifest | None = None, licence: str | None = None
) -> str:
    """A recalibration gives its `base`. Without the weights' `licence`, timm is loaded for it."""
    study = chosen_study(charter.study, state.sweep)
    assert state.calibration is not None
    thresholds = zip(
        outcome_names(study), state.calibration.thresholds(study.confidence), strict=True
    )
    missed, for_thresholds = state.missed(), Step(stage=CalibrateStage.name, round=UPPER + 1)
    return render(
        __package__,
        "model_card.md",
        charter=charter,
        study=study,
        options=options_of(study),
        task=task_of(study),
        state=state,
        missed={site: Counter(step.stage for step in steps) for site, steps in missed.items()},
        uncalibrated=[site for site, steps in missed.items() if for_thresholds in steps],
        outcomes=outcome_names(study),
        randomises_labels=plan_in(charter).privacy.randomises_labels,
        count_step=COUNT_STEP,
        fingerprint=fingerprint,
        base=base,
        licence=licence or weights_licence(study),
        intended_use=statements.intended_use(study),
        output=statements.output(study),
        method=statements.method(study),
        tables=tables_of(charter, state.sweep, state.comparison),
        limits=statements.limits(charter, state.unfit_reasons),
        measures=MEASURES,
        words=wording_of(study),
        decision_figures=decision_figures,
        training=state.counts.get(Split.TRAIN),
        learnt_from=max((count.patients for count in state.groups.values()), default=0),
        calibration=state.calibration,
        evaluation=state.evaluation,
        always_in=[name for name, threshold in thresholds if threshold is None],
        min_patients=MIN_PATIENTS,
    )
