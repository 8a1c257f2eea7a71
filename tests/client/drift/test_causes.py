import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from fedward_client.drift.batch import ScoredBatch, qualities_of
from fedward_client.drift.causes import likely_causes, quality_changes, scanner_shares
from fedward_strategies.drift.change import Change, Statistic


def scans(scanners, brightness=100):
    count = len(scanners)
    qualities = np.random.default_rng(count).normal([brightness, 8], [10, 1], (count, 2))
    return ScoredBatch(None, np.arange(count), qualities, scanners)


def causes(before, now, predictions_p=0.001, prevalence_fit=None):
    moved = Statistic(p_value=0.001, effect_size=1)
    predictions = Statistic(p_value=predictions_p, effect_size=1)
    change = Change(
        p_value=0.001, appearance=moved, unusualness=moved, predictions=predictions, quality=moved
    )
    shares = scanner_shares(before, now, set(before.scanners))
    return likely_causes(change, shares, quality_changes(before, now), prevalence_fit)


def test_gain_moves_only_brightness_and_padding_moves_nothing():
    grey = np.random.default_rng(0).uniform(40, 120, (48, 48))

    def measured(values):
        return qualities_of(np.dstack([values.round().astype(np.uint8)] * 3))

    brightness, sharpness = measured(grey)
    assert brightness == pytest.approx(80, abs=1)
    assert measured(1.5 * grey) == pytest.approx((1.5 * brightness, sharpness), rel=0.01)
    assert measured(np.pad(grey, 20)) == pytest.approx((brightness, sharpness))
    assert measured(gaussian_filter(grey, 1))[1] < sharpness / 2
    assert measured(0 * grey) == (0, 0)


def test_a_known_scanner_that_took_over_is_named():
    (cause,) = causes(scans(["A"] * 50 + ["B"] * 10), scans(["A"] * 10 + ["B"] * 30))
    assert cause.text == "B took 75% of the patients' images, against 17% at calibration."


@pytest.mark.parametrize(("on_new_scanner", "kind"), [(1, "prevalence"), (20, "scanner")])
def test_one_patient_on_a_new_scanner_hides_no_prevalence_change(on_new_scanner, kind):
    now = scans(["A"] * 40 + ["B"] * on_new_scanner)
    assert causes(scans(["A"] * 60), now, prevalence_fit=0.4)[0].kind == kind


@pytest.mark.parametrize(("before", "now"), [("", "A"), ("A", "")])
def test_a_name_that_is_missing_on_one_side_blames_no_scanner(before, now):
    assert [each.kind for each in causes(scans([before] * 60), scans([now] * 40))] == ["unknown"]


def test_a_trivial_difference_is_no_cause_however_large_the_batch():
    before = scans(["A"] * 3000 + ["B"] * 3000)
    now = scans(["A"] * 9000 + ["B"] * 11_000, brightness=101)
    assert [each.kind for each in causes(before, now)] == ["unknown"]


@pytest.mark.parametrize(
    ("predictions_p", "prevalence_fit", "kind"),
    [(0.001, 0.4, "prevalence"), (0.001, 0.01, "unknown"), (0.4, 0.4, "unknown")],
)
def test_prevalence_needs_moved_predictions_and_a_fit(predictions_p, prevalence_fit, kind):
    (cause,) = causes(scans(["A"] * 60), scans(["A"] * 40), predictions_p, prevalence_fit)
    assert cause.kind == kind
