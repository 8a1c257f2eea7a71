"""`summary.json`: a simulation's outcome for programs."""

from collections.abc import Mapping
from typing import Literal

from fedward_client.site_results import SiteResults
from fedward_core.records import Record
from fedward_core.release import Evaluation
from fedward_server.study_run import Outcome
from fedward_strategies.stages.train import TrainStage


class RoundSummary(Record):
    number: int
    sites: tuple[str, ...]
    seconds: float
    training_loss: float | None
    validation_loss: float | None


class SiteSummary(Record):
    auc: dict[str, float | None]
    coverage: float | None
    set_size: float | None
    referral_rate: float | None
    test_patients: int


class Summary(Record):
    format: Literal[1] = 1
    status: Literal["complete", "partial"]
    study: str
    confidence: float
    rounds: tuple[RoundSummary, ...]
    sites: dict[str, SiteSummary]
    federation: Evaluation | None


def summarise(outcome: Outcome, results: Mapping[str, SiteResults]) -> Summary:
    study, state = outcome.charter.study, outcome.state
    training = [each for each in outcome.sums if each.context.step.stage == TrainStage.name]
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
    everyone = all(len(each.sites) == len(results) for each in rounds)
    return Summary(
        status="complete" if everyone else "partial",
        study=study.name,
        confidence=study.confidence,
        rounds=rounds,
        sites={name: _site_summary(each, study.confidence) for name, each in results.items()},
        federation=state.evaluation,
    )


def _site_summary(results: SiteResults, confidence: float) -> SiteSummary:
    sets = results.at(confidence)
    return SiteSummary(
        auc={each.name: each.auc.value if each.auc else None for each in results.classes},
        coverage=sets.coverage.value if sets else None,
        set_size=sets.set_size.value if sets else None,
        referral_rate=sets.referral.value if sets else None,
        test_patients=sets.coverage.patients if sets else 0,
    )
