"""Hospitals whose images differ by class in a way that a tiny frozen network can tell."""

from datetime import date, timedelta

import numpy as np
from PIL import Image

from fedward.simulation.output import Output
from fedward_client.home import DataSource
from fedward_core.files import write_csv
from fedward_core.study.release import read_release
from fedward_strategies.recipes.study_file import read_study
from tests.support.command import read_rows
from tests.support.small_study import run_in_process

COLUMNS = ("file", "label", "patient", "date")


def add_patients(folder, seed, count, since=date(2024, 1, 1)):
    """Every hospital numbers its patients from one, so ids collide between them."""
    folder.mkdir(parents=True, exist_ok=True)
    sheet, random = folder / "labels.csv", np.random.default_rng(seed)
    rows = [tuple(row.values()) for row in read_rows(sheet)] if sheet.exists() else []
    for step, number in enumerate(range(len(rows), len(rows) + count)):
        is_ill = number % 2
        shapes = Image.fromarray(random.integers(60, 160, (6, 6), np.uint8)).resize((48, 48))
        pixels = np.array(shapes) + random.normal(0, random.uniform(4, 14) + 8 * is_ill, (48, 48))
        Image.fromarray(pixels.clip(1, 255).astype(np.uint8)).save(folder / f"{number}.png")
        label = ("benign", "malignant")[is_ill]
        rows.append((f"{number}.png", label, f"P{number}", since + timedelta(days=step)))
    write_csv(sheet, COLUMNS, rows)
    return folder


class Hospitals:
    """Three hospitals' folders, a fourth, and in-process simulations of them."""

    FIRST = (
        "modality: chest-xray\nclasses: [benign, malignant]\npositive: malignant\n"
        "model: test_resnet\npretrained: false\nimage_size: 32\ntrainable: head\n"
        "pooling: [mean, spread]\nrounds: 4\nrepeatable: true\ncheck_labels: false\n"
    )

    def __init__(self, root):
        self.root = root
        self.folders = {n: add_patients(root / n, seed, 60) for seed, n in enumerate("abcd")}

    def study(self, name, text):
        (path := self.root / f"{name}.yaml").write_text(f"name: {name}\n{text}")
        return read_study(path)

    def run(self, name, text, folders=None):
        folders = folders or {site: self.folders[site] for site in "abc"}
        sources = {site: DataSource(folder=folder) for site, folder in folders.items()}
        return run_in_process(self.study(name, text), sources, Output(self.root / name))


def manifest_of(output):
    return read_release(output.release).manifest


def patients_in(output, site, *splits):
    return {row["patient"] for row in read_rows(output.site(site).splits) if row["split"] in splits}
