"""A diagnosing model's results at a site, in a clinician's words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from fedward_client.evaluation.decisions import ReaderComparison
from fedward_client.evaluation.gain import ClassGain, Gain
from fedward_client.evaluation.judgement import (
    Concern,
    Judgement,
    Severity,
    general_concerns,
    too_few,
)
from fedward_client.evaluation.results import SiteResults
from fedward_core.report.formatting import (
    decimal,
    interval,
    listed,
    percent,
    signed,
    stated_percent,
    two_places,
)
from fedward_core.report.opening import Tile
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import DecisionFigures, Estimate, Manifest, SetResult
from fedward_strategies.drift.federation import FederationDistance
from fedward_strategies.shared_results import AUC_MEANING
from fedward_strategies.statistics.conformal import patients_needed
from fedward_strategies.statistics.fitness import broken_promises
from fedward_strategies.statistics.task import task_of

LITTLE_WORK_SAVED = 0.15
"""Under this share of patients, a model is hardly worth running."""
SHORTFALL_NOTED = 0.05
"""A sensitivity this far under the target is mentioned, even where chance could explain it."""

_BRACKETS = "Brackets give the range that chance allows (a 95% interval)."
_NO_LABELS = "No patient here has a label, so nothing shows how often the model is right on them."


def judge(
    manifest: Manifest,
    results: SiteResults,
    gain: Gain | None,
    federation: FederationDistance | None = None,
) -> Judgement:
    """A newcomer gives its distance from the `federation`. A member has its `gain` instead."""
    study = manifest.charter.study
    tested = "labelled patients" if federation else "test patients"
    sets = results.at(study.confidence)
    if not results.has_labels:
        own = Judgement([Concern(Severity.UNPROVEN, _NO_LABELS)])
    elif not sets or sets.coverage.patients < MIN_PATIENTS:
        own = Judgement(list(too_few(sets.coverage.patients if sets else 0, tested)))
    elif results.decision:
        own = of_the_question(study, results, results.decision, tested)
    else:
        own = _of_the_sets(study, results, sets, tested)
    joining = _of_joining(study, results, gain) if own.findings else Judgement([])
    return Judgement(
        [*general_concerns(manifest, results, federation), *own.concerns, *joining.concerns],
        [*own.findings, *joining.findings],
        [*own.tiles, *joining.tiles],
    )


def condition(study: Study) -> str:
    """What the clinical question is about, as in `benign or malignant`."""
    return listed(study.positive, "or", most=3)


def _gains_shown(study: Study, gain: Gain) -> list[ClassGain]:
    """Those that the opening speaks of: the clinical question's, or else each class's."""
    if gain.decision:
        return [gain.decision]
    return [gain.classes[n] for n in task_of(study).reported_classes(len(study.classes))]


def of_the_question(
    study: Study, results: SiteResults, figures: DecisionFigures, tested: str
) -> Judgement:
    cases, target = f"{condition(study)} cases", study.promised_sensitivity
    found, cleared = figures.sensitivity, figures.cleared
    concerns = [*too_few(figures.positives or 0, f"{cases} among the {tested}")]
    others = too_few(figures.negatives or 0, f"{tested} without the condition")
    concerns += [replace(each, severity=Severity.CAUTION) for each in others]
    findings, tiles = [], []
    if found:
        missed = _of(1 - found.value, found.patients)
        tiles.append(Tile(missed, f"{cases} missed"))
        findings.append(
            f"It missed {missed} {cases} among this hospital's {tested}. A miss is a case that "
            f"it rules out. It kept {interval(found)} for work-up: its sensitivity, meant to be "
            f"{stated_percent(target)}. {_BRACKETS}"
        )
        if any(broken_promises(None, figures, study)):
            concerns.append(Concern(Severity.UNFIT, f"It misses clearly too many {cases}."))
        elif found.high < target or found.value < target - SHORTFALL_NOTED:
            brief = f"It missed more {cases} than it should."
            detail = "Chance alone could explain that." if found.high >= target else ""
            concerns.append(Concern(Severity.CAUTION, brief, detail))
    if cleared and figures.shares:
        ruled_out = figures.shares[0][0] + figures.shares[1][0]
        tiles.append(Tile(percent(ruled_out), "of all patients ruled out: the work saved"))
        findings.append(
            f"Of the patients without the condition, it ruled out "
            f"{_of(cleared.value, cleared.patients)}, or {interval(cleared)}. Everyone who is not "
            f"ruled out still needs a clinician."
        )
        concerns += _little_saved(ruled_out)
    if (errors := figures.errors) and figures.undecided:
        tiles.append(Tile(_of(errors.value, errors.patients), "definite answers were wrong"))
        findings.append(
            f"It left {percent(figures.undecided.value)} undecided. Where it said negative or "
            f"positive, it was wrong for {interval(errors)}.{_kind_of_errors(figures)}"
        )
    if (promise := results.promise) and (
        promise.patients < promise.needed or not promise.rules_out
    ):
        brief = f"Too few {cases} calibrated the model here for the full promise."
        concerns.append(Concern(Severity.CAUTION, brief, promise.in_words))
    concerns += _near_chance([figures.auc])
    if short := _short_of_coverage(study, results):
        brief = f"Its class-by-class sets rule out {listed(short)} too often."
        concerns.append(Concern(Severity.CAUTION, brief, "Go by its answer to the question."))
    beside = _beside_clinicians(results.reader) if results.reader else Judgement([])
    return Judgement([*concerns, *beside.concerns], [*findings, *beside.findings], tiles)


def _kind_of_errors(figures: DecisionFigures) -> str:
    alarms, misses = (figures.shares[0][2], figures.shares[1][0]) if figures.shares else (0, 0)
    if not alarms:
        return ""
    part = percent(alarms / (alarms + misses)) if misses else "All"
    return f" {part} of those errors were false alarms, which cost a work-up."


def _beside_clinicians(paired: ReaderComparison) -> Judgement:
    def record(figures: DecisionFigures) -> str:
        said = []
        if found := figures.sensitivity:
            said.append(f"missed {_of(1 - found.value, found.patients)} cases")
        if cleared := figures.cleared:
            said.append(f"ruled out {_of(cleared.value, cleared.patients)} others")
        return listed(said)

    difference = paired.sensitivity_difference
    worse = Concern(Severity.CAUTION, "It misses clearly more cases than the clinicians do.")
    return Judgement(
        [worse] if difference and difference.high < 0 else [],
        [
            f"On the same patients, the clinicians {record(paired.readers)}. "
            f"The model {record(paired.model)}."
        ],
    )


def _of_the_sets(study: Study, results: SiteResults, sets: SetResult, tested: str) -> Judgement:
    task, target = task_of(study), stated_percent(study.confidence)
    coverage, answered = sets.coverage, 1 - sets.referral.value
    places = task.present(np.arange(len(sets.outcomes), dtype=float)).astype(int)
    by_class = zip(study.classes, (sets.outcomes[place] for place in places), strict=True)
    present = [(name, each) for name, each in by_class if each]
    worst = sorted(present, key=lambda pair: pair[1].value)
    missed = (f"{_of(1 - each.value, each.patients)} {name} cases" for name, each in worst)
    findings = [
        f"The model rules classes out, and answers when one is left. Among this hospital's "
        f"{coverage.patients} {tested} it kept the true one {interval(coverage)} of the time: its "
        f"coverage, meant to be {target}. {_BRACKETS}",
        *([f"By ruling their class out, it missed {listed(missed, most=4)}."] if present else []),
        f"It answered for {percent(answered)} of {task.unit}, and left the rest to a clinician.",
    ]
    tiles = [
        Tile(percent(coverage.value), f"of {task.unit} kept their true answer"),
        Tile(percent(answered), f"of {task.unit} answered without referral: the work saved"),
    ]
    concerns = [*_little_saved(answered), *_near_chance([each.auc for each in results.classes])]
    if errors := results.unreferred_errors:
        findings[-1] += f" Those answers were wrong {interval(errors)} of the time."
        tiles.append(Tile(percent(errors.value), "of those answers were wrong"))
    short = _short_of_coverage(study, results)
    if short or coverage.high < study.confidence:
        brief = f"Coverage is clearly below the target for {listed(short) or 'all together'}."
        concerns.append(Concern(Severity.CAUTION, brief, "The true answer is ruled out too often."))
    needed = patients_needed(study.confidence)
    if weak := [each.name for each in results.outcomes if each.calibration_patients < needed]:
        brief = f"Fewer than {needed} patients set this hospital's threshold for {listed(weak)}."
        concerns.append(Concern(Severity.CAUTION, brief, f"So {target} is not promised for them."))
    return Judgement(concerns, findings, tiles)


def _of_joining(study: Study, results: SiteResults, gain: Gain | None) -> Judgement:
    """What the site gained by joining. Without a model of its own to compare, only the AUC."""
    shown = _gains_shown(study, gain) if gain else []
    pairs = [(g.alone, g.personalised) for g in shown if g.alone is not None and g.personalised]
    if not pairs:
        aucs = [results.decision.auc] if results.decision else [c.auc for c in results.classes]
        if not (values := [each.value for each in aucs if each]):
            return Judgement([])
        auc = two_places(fmean(values))
        name = "AUC" if results.decision or len(study.classes) <= 2 else "mean AUC over classes"
        return Judgement([], [f"Its {name} is {auc}. {AUC_MEANING}"], [Tile(auc, name)])
    alone, joined = (two_places(fmean(side)) for side in zip(*pairs, strict=True))
    differences = {g.name: g.personalised_less_alone for g in shown if g.personalised_less_alone}
    better = [name for name, each in differences.items() if each.low > 0]
    worse = [name for name, each in differences.items() if each.high < 0]
    if not differences:
        verdict = "The patients are too few to say whether that is chance."
    elif len(shown) == 1:
        verdict = "a clear gain" if better else "a clear loss" if worse else "within chance"
        verdict = f"The difference, {signed(*differences.values())}, is {verdict}."
    else:
        clear = [
            f"a clear {w} for {listed(n)}" for w, n in (("gain", better), ("loss", worse)) if n
        ]
        verdict = f"That is {listed(clear)}." if clear else "Each difference is within chance."
    name = "AUC" if len(pairs) == 1 else "mean AUC over classes"
    loss = Concern(Severity.CAUTION, f"A model of its own would do better for {listed(worse)}.")
    return Judgement(
        [loss] if worse else [],
        [
            f"Joining took the {name} from {alone}, with this hospital's patients alone, to "
            f"{joined}. {verdict} {AUC_MEANING}"
        ],
        [Tile(f"{alone} → {joined}", f"{name}: alone, and after joining")],
    )


def _short_of_coverage(study: Study, results: SiteResults) -> list[str]:
    return [o.name for o in results.outcomes if o.coverage and o.coverage.high < study.confidence]


def _little_saved(share: float) -> Iterator[Concern]:
    if share < LITTLE_WORK_SAVED:
        yield Concern(Severity.CAUTION, "It saves little work: nearly everyone needs a clinician.")


def _near_chance(aucs: Sequence[Estimate | None]) -> Iterator[Concern]:
    known = [each for each in aucs if each]
    if known and all(each.low <= 0.5 for each in known):
        best = decimal(max(known, key=lambda each: each.value))
        brief = "On this hospital's patients it is not clearly better than guessing."
        yield Concern(Severity.UNPROVEN, brief, f"Its AUC is at best {best}.")


def _of(share: float, patients: int) -> str:
    """As in `2 of 31`. A patient with several images counts in part, so it can be `1.5 of 31`."""
    number = share * patients
    return f"{max(round(number, 1), 0.1) if number > 1e-6 else 0:,g} of {patients:,}"
