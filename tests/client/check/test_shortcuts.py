from dataclasses import replace

import numpy as np
import pytest

from fedward_client.check.shortcuts import find_shortcuts
from tests.client.data.made import STUDY, measured, read, save, speckle, tissue


def test_the_check_says_when_calipers_give_the_class_away(folder, run):
    for seed in range(10):
        save(folder / "benign" / f"{seed}.png", tissue(seed))
        save(folder / "malignant" / f"{seed}.png", measured(tissue(10 + seed)))
    (found,) = run("--json")["shortcuts"]
    assert (found["feature"], found["label"], found["auc"]) == ("overlays", "malignant", 1)
    assert "10 of 10 malignant images have calipers, against 0 of 10" in run()


@pytest.fixture
def made_up(tmp_path):
    (one,) = read(save(tmp_path / "a.png", speckle(0))).examples

    def made_up(patient, label, device="", width=96):
        geometry = one.picture.geometry.model_copy(update={"width": int(width)})
        picture = one.picture.model_copy(update={"geometry": geometry})
        return replace(one, patient=str(patient), labels=(label,), device=device, picture=picture)

    return made_up


def test_the_scanner_and_the_size_are_found(made_up):
    by_scanner = [made_up(n, n % 2, "AB"[n % 2 if n > 10 else 0]) for n in range(60)]
    by_size = [made_up(n, n % 2, width=400 + 100 * (n % 2) + n) for n in range(60)]
    assert [found.feature for found in find_shortcuts(by_scanner, STUDY)] == ["scanner"]
    assert [found.feature for found in find_shortcuts(by_size, STUDY)] == ["size"]


def test_chance_is_seldom_called_a_shortcut_however_many_images_a_patient_has(made_up):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(60):
        patients = [
            made_up(n, random.integers(3), random.choice(["A", "B"]), random.integers(300, 900))
            for n in range(24)
        ]
        alarms += bool(find_shortcuts(patients * 10, STUDY))
    assert alarms <= 3
