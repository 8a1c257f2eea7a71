"""Small studies of synthetic hearts, as stills at end-diastole and end-systole."""

import json
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
from PIL import Image

from fedward.demo.breast_sites import HOSPITALS
from fedward.demo.heart_images import SYSTOLE, Heart
from fedward.simulation import run
from fedward.simulation.output import Output
from fedward_client.evaluation.results import SiteResults
from fedward_client.home import DataSource
from fedward_core.files import write_csv
from fedward_strategies.audit import verify
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.tasks.scored import estimate_in
from tests.support.command import read_rows
from tests.support.small_study import without_processes

SCANNER = HOSPITALS["north"].scanner
TINY = {"name": "hearts", "modality": "echo", "model": "test_resnet", "pretrained": False}
TINY |= {"image_size": 48, "confidence": 0.8, "repeatable": True}
DRAWING = TINY | {"rounds": 5, "learning_rate": 2e-3}
OUTLINES = DRAWING | {"task": "segmentation", "classes": ["ventricle", "<b>wall</b>"]}
FRACTION = DRAWING | {"task": "regression", "target": "EF", "measure": "ejection-fraction"}
FRACTION |= {"positive": {"at_most": 40}, "compare_alone": False}
WEIGHT = TINY | {"task": "regression", "target": "grams", "unit": "patient", "trainable": "head"}
WEIGHT |= {"pooling": ["mean", "spread"], "rounds": 8}
COLUMNS = ("file", "patient", "phase", "ef", "grams", "label", "mask", "split")
SPLITS = ("train", "train", "train", "calibration", "test")


def write_stills(folder, seed, patients, structures=1):
    """`grams` follows the scanner's gain, which even an untrained backbone sees."""
    random, rows = np.random.default_rng(seed), []
    (folder / "masks").mkdir(parents=True)
    for number in range(patients):
        heart, patient, gain = Heart.drawn(random), f"p{seed}-{number}", random.uniform(0.6, 1)
        frames = (gain * heart.frames([0, SYSTOLE], SCANNER, random)).astype(np.uint8)
        for phase, moment, frame in zip(("ED", "ES"), (0, SYSTOLE), frames, strict=True):
            file, radius = f"{patient}_{phase}.png", heart.radius(moment)
            labels = np.where(radius < 1, 1, 2 * (radius < 1.4) * (structures > 1))
            Image.fromarray(frame).save(folder / file)
            Image.fromarray(labels.astype(np.uint8)).save(folder / "masks" / file)
            grams = round(4e6 * gain)
            rows.append(
                (
                    file,
                    patient,
                    phase,
                    heart.ejection_fraction,
                    grams,
                    "?",
                    f"masks/{file}",
                    SPLITS[number % 5],
                )
            )
    write_csv(folder / "labels.csv", COLUMNS, rows)
    return folder


def rewrite(folder, change):
    """`change` gets the sheet's rows, and edits them in place."""
    rows = read_rows(folder / "labels.csv")
    change(rows)
    write_csv(folder / "labels.csv", list(rows[0]), [list(row.values()) for row in rows])


def three_sites(root, structures=1):
    sizes = {"large": 55, "small": 25, "third": 25}
    return {
        name: DataSource(folder=write_stills(root / name, seed, size, structures))
        for seed, (name, size) in enumerate(sizes.items())
    }


def finished(out, sources, written, pooled=False):
    """A whole simulation, with a function call in place of the network."""
    with without_processes():
        run.simulate(new_study(**written), sources, Output(out), Mock(), pooled=pooled)
    return Output(out)


def conducted(output, charter, release):
    """A further study in the same homes, whose release goes to the folder `release`."""
    with without_processes():
        homes = SimpleNamespace(coordinator=output.coordinator, site=output.site, release=release)
        return run.run_to_the_end(homes, charter)


def summary_of(output, site="large"):
    return json.loads(output.summary.read_text())["sites"][site]


def study_folder(output, site="large"):
    return output.site(site).studies()[0]


def results_of(output, site="large"):
    return SiteResults.load(study_folder(output, site).results)


def value_of(figures, measure, of=""):
    return estimate_in(figures, measure, of).value


def audited(output):
    sites = sorted((output.path / "sites").iterdir())
    return verify.audit(output.coordinator.path, sites, release=output.release)
