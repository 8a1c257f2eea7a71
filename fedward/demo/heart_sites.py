"""A made-up hospital's beating hearts as DICOM loops, with an outline and a number for each."""

from pathlib import Path

import numpy as np
from PIL import Image

from fedward.demo.breast_sites import Hospital, patients_of, save, synthetic_header
from fedward.demo.echo_sites import with_frames
from fedward.demo.heart_images import Heart
from fedward_core.files import write_csv

FRAMES = 32
FRAMES_A_BEAT = (16, 26)
READER_ERROR = 2.0
"""Of the sheet's ejection fraction, in points."""


def write_hearts(
    folder: Path, hospital: Hospital, patients: int, *, labelled: bool = True
) -> dict[str, float]:
    """One loop a patient, from any moment of a beat. It gives each file's true fraction."""
    rows, true = [], {}
    for file, patient, random in patients_of(folder, patients):
        heart = Heart.drawn(random)
        moments = (random.random() + np.arange(FRAMES) / random.uniform(*FRAMES_A_BEAT)).tolist()
        frames = np.repeat(heart.frames(moments, hospital.scanner, random)[..., None], 3, axis=3)
        save(folder / file, with_frames(synthetic_header(patient, hospital.scanner), frames))
        true[file] = heart.ejection_fraction
        frame, mask = int(random.integers(FRAMES)), f"masks/{Path(file).stem}.png"
        rows.append((file, round(random.normal(true[file], READER_ERROR)), frame, mask))
        if labelled:
            (folder / "masks").mkdir(exist_ok=True)
            Image.fromarray(heart.outline(moments[frame])).save(folder / mask)
    if labelled:
        write_csv(folder / "labels.csv", ("file", "ef", "frame", "mask"), rows)
    return true
