"""Synthetic breast scans as JPEGs of a real scanner's size, for the benchmarks of throughput."""

from pathlib import Path

import numpy as np
from PIL import Image

from fedward.demo.breast_images import CLASSES, picture
from fedward.demo.breast_sites import HOSPITALS
from fedward_core.study.config import Study
from fedward_strategies.recipes.study_file import new_study

SIZE = (576, 504)


def breast_study(**settings: object) -> Study:
    return new_study(name="made-up", modality="breast-ultrasound", classes=CLASSES, **settings)


def write_scans(folder: Path, count: int, seed: int = 0) -> list[tuple[str, int]]:
    """A subfolder for each class. Returns each file and its class."""
    random, files = np.random.default_rng(seed), []
    for number in range(count):
        label = number % len(CLASSES)
        path = folder / CLASSES[label] / f"{seed}-{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        scan = Image.fromarray(picture(CLASSES[label], HOSPITALS["north"].scanner, random))
        scan.resize(SIZE, Image.Resampling.BILINEAR).save(path, quality=90)
        files.append((str(path), label))
    return files
