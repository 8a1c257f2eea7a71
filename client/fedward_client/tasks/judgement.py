"""The results of outlines or a number at a site, in a clinician's words."""

from collections.abc import Iterator

from fedward_client.evaluation.diagnosis_judgement import of_the_question
from fedward_client.evaluation.gain import Gain
from fedward_client.evaluation.judgement import (
    Concern,
    Judgement,
    Severity,
    general_concerns,
    too_few,
)
from fedward_client.evaluation.results import SiteResults
from fedward_core.report.formatting import listed
from fedward_core.report.opening import Tile
from fedward_core.study.release import Manifest
from fedward_strategies.drift.federation import FederationDistance
from fedward_strategies.statistics.conformal import patients_needed
from fedward_strategies.tasks import task_part
from fedward_strategies.tasks.scored import estimate_in
from fedward_strategies.tasks.wording import STRUCTURES_NAMED, Wording

ROUGH_DICE = 0.7
WIDE_MARGIN = 3.0
NOTICEABLE = 0.02
"""A loss against training alone, as a share of that figure."""
OFTEN = 0.2
"""A share of false outlines, or of patients who are not assessed, that a clinic will notice."""


def judge(
    manifest: Manifest,
    results: SiteResults,
    gain: Gain | None,
    federation: FederationDistance | None = None,
) -> Judgement:
    """A newcomer gives its distance from the `federation`. A member has its `gain` instead."""
    study = manifest.charter.study
    words: Wording = task_part(study.kind, "wording")(study)
    tested = "labelled patients" if federation else "test patients"
    general = list(general_concerns(manifest, results, federation))
    held = estimate_in(results.figures, "coverage")
    if few := list(too_few(held.patients if held else 0, tested)):
        return Judgement([*general, *few])
    found = list(words.findings(results.figures))
    parts = [
        Judgement(
            [*general, *_concerns(words, results)],
            [sentence for sentence, _ in found],
            [tile for _, tiles in found for tile in tiles],
        )
    ]
    if results.decision:
        question = of_the_question(study, results, results.decision, tested)
        parts.append(Judgement(question.concerns, question.findings[:2], question.tiles[:2]))
    if gain:
        parts += list(_of_joining(words, results, gain))[:STRUCTURES_NAMED]
    return Judgement(
        [each for part in parts for each in part.concerns],
        [each for part in parts for each in part.findings],
        [each for part in parts for each in part.tiles],
    )


def _concerns(words: Wording, results: SiteResults) -> Iterator[Concern]:
    study = words.study

    def where(measure: str, low: float = 0, high: float = float("inf")) -> list[str]:
        own = (f for f in results.figures if f.measure == measure)
        return [f.of for f in own if f.estimate and low <= f.estimate.value < high]

    needed = patients_needed(study.confidence)
    cautions = {
        "Its outlines of {} are rough, so check each one.": where("dice", high=ROUGH_DICE),
        "It often outlines {} where there is none.": where("false_outlines", OFTEN),
        "To keep its promise, the margin of {} is several times the structure's size.": where(
            "margin_size", WIDE_MARGIN
        ),
        "It cannot assess many patients.": where("referral", OFTEN) if study.target else [],
        f"Fewer than {needed} patients set this hospital's threshold for {{}}, so "
        f"{words.confidence} is not promised.": [
            study.target or each.name
            for each in results.outcomes
            if each.calibration_patients < needed
        ],
    }
    for sentence, names in cautions.items():
        if names:
            yield Concern(Severity.CAUTION, sentence.format(listed(names)))
    if (held := estimate_in(results.figures, "coverage")) and held.high < study.confidence:
        yield Concern(Severity.CAUTION, "Coverage is below the target.")


def _of_joining(words: Wording, results: SiteResults, gain: Gain) -> Iterator[Judgement]:
    measure = words.measures[words.main]
    for figure in gain.gains:
        alone, joined = (
            estimate_in(f, words.main, figure.of) for f in (gain.alone, results.figures)
        )
        if not (alone and joined and (change := figure.estimate)):
            continue
        before, after = (measure.text(each).partition(" ")[0] for each in (alone, joined))
        name = words.title(figure.model_copy(update={"measure": words.main}))
        verdict = "a clear gain" if change.low > 0 else "a clear loss" if change.high < 0 else ""
        loss = Concern(Severity.CAUTION, f"{name}: a model of its own would do better.")
        yield Judgement(
            [loss] * (change.high < 0 and -change.value > NOTICEABLE * alone.value),
            [
                f"{name}: joining took it from {before}, with this hospital's patients alone, to "
                f"{after}. That is {verdict or 'within chance'}."
            ],
            [Tile(f"{before} → {after}", f"{name}: alone, and after joining")],
        )
