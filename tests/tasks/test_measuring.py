"""Volumes, beats and fractions from perfect outlines of hearts whose fraction is known."""

import math

import numpy as np
import pytest

from fedward.demo.heart_images import SYSTOLE, Heart
from fedward_strategies.tasks import ejection
from fedward_strategies.tasks.ejection import ejection_fraction, of_a_loop, of_a_still, volume_of
from fedward_strategies.tasks.outlines import boundary_distance, dice

HEART = Heart(60, (64, 24), 0.1, 30, 17)


def logits_of(heart, moment):
    return ((1 - heart.radius(moment)) * 30).astype(np.float32)


def volumes(fraction, moments):
    moments = moments % 1
    turn = np.where(moments < SYSTOLE, moments / SYSTOLE, 1 + (moments - SYSTOLE) / (1 - SYSTOLE))
    return 1 - fraction / 100 * (1 - np.cos(np.pi * turn)) / 2


def measured(series):
    return ejection_fraction([of_a_loop(series, range(len(series)), "")])


def test_the_volume_of_an_ellipsoid_is_found_at_any_tilt():
    for tilt in (0, 0.3):
        found = volume_of(logits_of(Heart(60, (54, 24), tilt, 30, 17), 0))
        assert found == pytest.approx(4 / 3 * math.pi * 30 * 17**2, rel=0.02)


def test_what_is_no_ventricle_has_no_volume():
    whole = logits_of(HEART, 0)
    ring = np.minimum(whole, 8 - whole)
    two = np.maximum(np.roll(whole, 30, axis=1), np.roll(whole, -30, axis=1))
    sliver = logits_of(Heart(60, (64, 24), 0, 30, 4), 0)
    for logits in (ring, two, sliver, whole - 100, whole + 1000, whole - 26):
        assert math.isnan(volume_of(logits))


def test_two_views_combine_and_one_view_is_less_sure():
    def pair(view, remaining):
        return [of_a_still(100, view, "ED"), of_a_still(100 * remaining, view, "ES")]

    assert ejection_fraction(pair("2CH", 0.4) + pair("4CH", 0.625)) == (pytest.approx(50), 1, "")
    one = (pytest.approx(60), ejection.ONE_VIEW_WIDENING, "")
    assert ejection_fraction(pair("4CH", 0.4)) == one
    assert (
        ejection_fraction(pair("4CH", 0.4) + pair("PLAX", 0.9) + [of_a_still(1, "4CH", "")]) == one
    )
    crossed = [of_a_still(100, "2CH", "ED"), of_a_still(40, "4CH", "ES")]
    assert ejection_fraction(crossed).reason == "2CH has no still marked ES"
    assert "plausible" in ejection_fraction(pair("2CH", 0.4) + pair("4CH", math.nan)).reason


def test_beats_are_found_from_any_moment_at_any_rate_through_noise_and_lost_frames():
    random, errors = np.random.default_rng(0), []
    for _ in range(300):
        fraction, beat, beats = random.uniform((15, 14, 1), (75, 70, 5))
        series = volumes(fraction, random.random() + np.arange(math.ceil(beat * beats)) / beat)
        series *= random.normal(1, 0.01, len(series))
        series[random.random(len(series)) < 0.03] = np.nan
        errors.append(measured(series).value - fraction)
    found = np.abs(errors)[~np.isnan(errors)]
    assert len(found) > 290 and found.mean() < 1 and found.max() < 5


def test_one_beat_from_end_diastole_is_enough_and_part_of_one_is_not():
    assert measured(volumes(50, np.arange(30) / 30)).value == pytest.approx(50, abs=1)
    random = np.random.default_rng(0)
    for series in (
        volumes(50, np.linspace(0.2, 0.7, 20)),
        volumes(50, np.linspace(0.1, 0.3, 20)),
        np.ones(40),
        *random.normal(1, 0.05, (20, 60)),
    ):
        assert measured(series).reason == "the loop shows no whole heartbeat"


def test_dice_and_boundary_distance_of_two_squares():
    outer, inner = np.zeros((2, 60, 60), bool)
    outer[10:50, 10:50], inner[13:47, 13:47] = True, True
    assert dice(outer, inner) == pytest.approx(2 * 34**2 / (34**2 + 40**2))
    assert boundary_distance(outer, inner) == pytest.approx(3, abs=0.1)
