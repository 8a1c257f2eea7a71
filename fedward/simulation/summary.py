"""`summary.json`: a simulation's outcome for programs."""

from collections.abc import Mapping
from typing import Literal, Self

from fedward_client.evaluation.gain import Gain
from fedward_client.evaluation.results import SiteResults, Unlabelled
from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.study.release import (
    Comparison,
    DecisionFigures,
    Estimate,
    Evaluation,
    Figure,
    SweepRow,
)
from fedward_core.study.splits import Split
from fedward_server.protocol.study_run import Outcome
from fedward_strategies.consortium.sweep import training_name
from fedward_strategies.stages.train import TrainStage
from fedward_strategies.tasks.scored import estimate_in

Aucs = dict[str, float | None]
"""By class, over one site's test images."""


class LeftOut(Record):
    """On a site's test patients, the model of a federation that it had no part in."""

    auc: Aucs
    coverage: Estimate | None
    """Under that federation's shared thresholds."""
    figures: tuple[Figure, ...] = ()


class RoundSummary(Record):
    """One round of training."""

    number: int
    sites: tuple[str, ...]
    seconds: float
    training_loss: float | None
    validation_loss: float | None


class DecisionSummary(Record):
    """The clinical question at one site, under its own thresholds."""

    auc: float | None
    sensitivity: float | None
    cleared: float | None
    undecided: float | None

    @classmethod
    def of(cls, figures: DecisionFigures | None) -> Self:
        found = {name: getattr(figures, name, None) for name in cls.model_fields}
        return cls(**{name: each and each.value for name, each in found.items()})


class SiteSummary(Record):
    """One site's figures on its own test patients."""

    auc: dict[str, float | None]
    coverage: float | None
    set_size: float | None
    referral_rate: float | None
    test_patients: int
    has_labels: bool
    """False if the site took part with its pictures alone, and so has no figures."""
    unlabelled: Unlabelled
    gain: Gain
    pooled_auc: Aucs | None
    left_out: LeftOut | None
    decision: DecisionSummary | None = None
    unfit_reasons: tuple[str, ...] = ()
    dice: dict[str, float | None] | None = None
    """Under segmentation: by structure, over the images that show it."""
    mae: float | None = None
    figures: tuple[Figure, ...] = ()
    pooled: tuple[Figure, ...] = ()
    """Under segmentation and regression: every figure with its interval, and pooled training's."""


class Summary(Record):
    """A simulation's outcome, as `summary.json` holds it."""

    format: Literal[1] = 1
    status: Literal["complete", "partial"]
    study: str
    confidence: float
    rounds: tuple[RoundSummary, ...]
    released_round: int
    """The last, unless training stopped early and went back to its best."""
    sites: dict[str, SiteSummary]
    federation: Evaluation | None
    fit: bool = True
    unfit_reasons: tuple[str, ...] = ()
    sweep: tuple[SweepRow, ...] = ()
    comparison: tuple[Comparison, ...] = ()
    """With the release in `start_from`."""


def summarise(
    outcome: Outcome,
    results: Mapping[str, SiteResults],
    gains: Mapping[str, Gain],
    pooled: Mapping[str, Aucs],
    left_out: Mapping[str, LeftOut],
    pooled_figures: Mapping[str, tuple[Figure, ...]],
) -> Summary:
    study, state = outcome.charter.study, outcome.state
    chosen = (training_name(index) for index, row in enumerate(state.sweep) if row.chosen)
    stage = next(chosen, TrainStage.name)
    training = [each for each in outcome.sums if each.context.step.stage == stage]
    rounds = tuple(
        RoundSummary(
            number=number,
            sites=summed.sites,
            seconds=summed.milliseconds / 1000,
            training_loss=state.training_losses[number - 1],
            validation_loss=state.validation_losses[number] if state.validation_losses else None,
        )
        for number, summed in enumerate(training, 1)
    )
    # Under some recipes, a site without labels has its part in another stage.
    labelled = {name for name, each in results.items() if each.has_labels}
    everyone = not state.partial and all(labelled <= set(each.sites) for each in rounds)
    return Summary(
        status="complete" if everyone else "partial",
        study=study.name,
        confidence=study.confidence,
        rounds=rounds,
        released_round=state.best.after_round
        if state.best and state.stopped_early
        else len(rounds),
        sites={
            name: _site_summary(
                each, study.confidence, gains[name], pooled.get(name), left_out.get(name)
            ).model_copy(update=_of_task(study, each, pooled_figures.get(name, ())))
            for name, each in results.items()
        },
        federation=state.evaluation,
        fit=not state.unfit_reasons,
        unfit_reasons=state.unfit_reasons,
        sweep=state.sweep,
        comparison=state.comparison,
    )


def _of_task(study: Study, results: SiteResults, pooled: tuple[Figure, ...]) -> dict[str, object]:
    def value(measure: str, of: str = "") -> float | None:
        return found.value if (found := estimate_in(results.figures, measure, of)) else None

    if study.task == "classification":
        return {}
    return {
        "dice": None if study.target else {name: value("dice", name) for name in study.classes},
        "mae": value("mae"),
        "coverage": value("coverage"),
        "referral_rate": value("referral"),
        "test_patients": results.patients[Split.TEST],
        "figures": results.figures,
        "pooled": pooled,
    }


def _site_summary(
    results: SiteResults,
    confidence: float,
    gain: Gain,
    pooled: Aucs | None,
    left_out: LeftOut | None,
) -> SiteSummary:
    sets = results.at(confidence)
    return SiteSummary(
        auc={each.name: each.auc.value if each.auc else None for each in results.classes},
        coverage=sets.coverage.value if sets else None,
        set_size=sets.set_size.value if sets else None,
        referral_rate=sets.referral.value if sets else None,
        test_patients=sets.coverage.patients if sets else 0,
        has_labels=results.has_labels,
        unlabelled=results.unlabelled,
        gain=gain,
        pooled_auc=pooled,
        left_out=left_out,
        decision=DecisionSummary.of(results.decision) if results.promise else None,
        unfit_reasons=results.unfit_reasons,
    )
