"""The figures of an evaluation, and what a release may show of them."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as oracle

from fedward_core.study.release import Estimate
from fedward_core.training.data import Labels
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.statistics import performance
from fedward_strategies.statistics.noise import NO_NOISE
from fedward_strategies.statistics.task import task_of
from tests.support.sums import Scored, calibrated

STUDY = new_study(name="s", modality="echo", classes=("a", "b", "c"))
FINDINGS = STUDY.model_copy(update={"multi_label": True})


def draw(random, patients, study=STUDY, images=1):
    """Labels drawn from the logits' own probabilities. A patient's images are all alike."""
    logits = 2 * random.normal(size=(patients, 3))
    if study.multi_label:
        truth = random.random(logits.shape) < expit(logits)
    else:
        truth = np.eye(3, dtype=bool)[(logits + random.gumbel(size=logits.shape)).argmax(axis=1)]
    rows = np.repeat(np.arange(patients), images)
    return logits[rows], Labels(rows, truth[rows])


def local(logits, cases, study=STUDY):
    tallies = performance.answer_tallies(logits, cases, task_of(study))
    return performance.performance_from(tallies, [None] * 3, study, 10)


def evaluated(sites, study):
    """Without noise, under thresholds from other patients."""
    calibration = draw(np.random.default_rng(9), 400, study)
    return calibrated(study, [Scored(calibration, each) for each in sites], 0, NO_NOISE)


def summed(sites, study=STUDY):
    return evaluated(sites, study).evaluation


def predicted(logits, study):
    return logits > 0 if study.multi_label else logits == logits.max(axis=1, keepdims=True)


@pytest.mark.parametrize("study", [STUDY, FINDINGS])
def test_a_sites_figures_are_scikit_learns(study):
    logits, cases = draw(np.random.default_rng(0), 400, study)
    found, said = local(logits, cases, study), predicted(logits, study)
    precision, recall, f1, _ = oracle.precision_recall_fscore_support(cases.truth, said)
    specificity = oracle.recall_score(~cases.truth, ~said, average=None)
    for name, expected in (
        ("sensitivity", recall),
        ("specificity", specificity),
        ("precision", precision),
        ("f1", f1),
    ):
        assert [getattr(each, name).value for each in found.classes] == pytest.approx(expected)
    pairs = [(cases.truth.argmax(axis=1), said.argmax(axis=1))]
    pairs = zip(cases.truth.T, said.T, strict=True) if study.multi_label else pairs
    for confusion, pair in zip(found.confusions, pairs, strict=True):
        assert np.array_equal(confusion.patients, oracle.confusion_matrix(*pair))
        assert confusion.kappa.value == pytest.approx(oracle.cohen_kappa_score(*pair))


@pytest.mark.parametrize("study", [STUDY, FINDINGS])
def test_the_summed_evaluation_is_the_pooled_one_rounded(study):
    random = np.random.default_rng(1)
    sites = [draw(random, patients, study) for patients in (50, 300, 900)]
    state = evaluated(sites, study)
    found = state.evaluation
    logits = np.concatenate([logits for logits, _ in sites])
    truth = np.concatenate([cases.truth for _, cases in sites])
    chances = expit(logits) if study.multi_label else softmax(logits, axis=1)
    assert found.patients == 1250
    assert found.auc == pytest.approx(oracle.roc_auc_score(truth, chances, average=None), abs=3e-3)
    pooled = local(logits, Labels(np.arange(1250), truth), study)
    for ours, exact in zip(found.performance.classes, pooled.classes, strict=True):
        assert (ours.f1.value, ours.f1.low) == pytest.approx(
            (exact.f1.value, exact.f1.low), abs=0.005
        )
    for ours, exact in zip(found.performance.confusions, pooled.confusions, strict=True):
        assert np.array_equal(ours.patients, np.array(exact.patients) // 5 * 5)
    for level in found.levels:
        least = expit(-np.array(state.calibration.thresholds(level.confidence), float))
        present = chances >= (least[1::2] if study.multi_label else least)
        absent = 1 - chances >= least[::2] if study.multi_label else None
        sizes = present * 1 + absent if study.multi_label else present.sum(axis=1, keepdims=True)
        held = np.where(truth, present, absent) if study.multi_label else present[truth]
        referred = sizes != 1
        assert (level.coverage.value, level.referral.value, level.set_size.value) == pytest.approx(
            (held.mean(), referred.mean(), sizes.mean()), abs=0.005
        )
        assert (level.empty, level.ambiguous, level.outcomes[-1].value) == pytest.approx(
            ((sizes == 0).mean(), (sizes > 1).mean(), present[truth[:, 2], 2].mean()), abs=0.005
        )
    assert found.referral == found.levels[-1].referral


def test_twenty_images_a_patient_are_no_more_evidence_than_one():
    once, often = (local(*draw(np.random.default_rng(2), 60, images=n)) for n in (1, 20))
    for one, other in zip(estimates(once), estimates(often), strict=True):
        assert one.model_dump() == pytest.approx(other.model_dump())


def estimates(value):
    if isinstance(value, Estimate):
        yield value
    elif isinstance(value, tuple) or hasattr(value, "model_dump"):
        for each in value:
            yield from estimates(each)


@pytest.mark.parametrize("study", [STUDY, FINDINGS])
def test_the_intervals_hold_the_true_values(study):
    random = np.random.default_rng(3)

    def figures(patients, images):
        found = local(*draw(random, patients, study, images), study)
        return list(estimates((found.classes[0], found.confusions[0])))

    true = figures(100_000, 1)
    held = [
        [
            each.low <= real.value <= each.high
            for each, real in zip(figures(60, 3), true, strict=True)
        ]
        for _ in range(300)
    ]
    assert len(true) == 5
    assert np.mean(held, axis=0).min() >= 0.92


@pytest.mark.parametrize(("sharpness", "excess"), [(1, (-0.02, 0.02)), (3, (0.08, 0.3))])
def test_reliability_shows_overconfidence(sharpness, excess):
    logits, cases = draw(np.random.default_rng(4), 5000)
    bins = local(sharpness * logits, cases).reliability
    patients = [each.right.patients for each in bins]
    assert (sum(patients), min(patients) >= 10) == (5000, True)
    gap = np.average([each.stated - each.right.value for each in bins], weights=patients)
    assert excess[0] < gap < excess[1]


@pytest.mark.parametrize("study", [STUDY, FINDINGS])
@pytest.mark.parametrize("rare", [0, 3, 9])
def test_a_release_withholds_a_small_count_and_it_cannot_be_had_by_subtraction(study, rare):
    labels = np.repeat([0, 1, 2], [83, 64 - rare, rare])
    truth = np.eye(3, dtype=bool)[labels]
    logits = 4 * truth - 2 + np.random.default_rng(5).normal(size=truth.shape)
    found = summed([(logits, Labels(np.arange(147), truth))], study)
    classes, last = found.performance.classes, found.performance.confusions[-1]
    assert found.auc[2] is None
    assert not list(estimates(classes[2]))
    assert set(last.patients[-1]) == {None}
    assert all(level.outcomes[-1] is None for level in found.levels)
    assert found.patients - sum(each.sensitivity.patients for each in classes[:2]) != rare
    counts = [each.patients for each in estimates((classes, found.levels[0].outcomes))]
    counts += [n for each in found.performance.confusions for row in each.patients for n in row]
    assert all(count is None or (count >= 10 and count % 5 == 0) for count in counts)


def test_neither_a_rate_nor_its_interval_tells_the_count_behind_it():
    def shown(first):
        """Class a, of which one patient is missed. The total is always 59."""
        truth = np.eye(3, dtype=bool)[np.repeat([0, 1, 2], [first, 45, 14 - first])]
        logits = 9.0 * truth - 4
        logits[0] = logits[0, [1, 0, 2]]
        found = summed([(logits, Labels(np.arange(59), truth))])
        figures = found.performance.classes[0]
        return figures.sensitivity, figures.f1, found.levels[0].outcomes[0]

    assert len({shown(first) for first in range(11, 15)}) == 1
