"""Made-up hospitals that screen premature infants, with few labels or none."""

import io
from pathlib import Path

from PIL import Image

from fedward.demo.breast_images import Scanner
from fedward.demo.breast_sites import Hospital, patients_of
from fedward.demo.retina_images import CLASSES, VIEWS, eye, photograph
from fedward_core.files import write_atomic, write_csv
from fedward_core.study.splits import Split, split_of

WITHOUT_LABELS = {
    "west": Hospital(Scanner("Phantom E", "3.1", 1.05, 1.1, 1.3, 0.015), (0.4, 0.35, 0.25))
}
LABELLED_ONE_IN = 5
"""Of the infants who train. Those who calibrate and test are all labelled."""
VIEWS_AN_INFANT = 2
INFANTS = 130


def write_infants(
    folder: Path, hospital: Hospital, infants: int, *, labelled: bool = True, seed: int = 0
) -> None:
    """`seed` is the study's. The folder's name seeds the pictures, so they never change."""
    rows, camera = [], hospital.scanner
    for number, (_, infant, random) in enumerate(patients_of(folder, infants)):
        label = CLASSES[random.choice(len(CLASSES), p=hospital.case_mix)]
        is_read = number % LABELLED_ONE_IN == 0 or split_of(infant, seed) != Split.TRAIN
        retina = eye(label, random)
        for view in random.choice(list(VIEWS), VIEWS_AN_INFANT, replace=False):
            file, content = f"synthetic-{number:04}-{view}.png", io.BytesIO()
            Image.fromarray(photograph(retina, view, camera, random)).save(content, "PNG")
            write_atomic(folder / file, content.getvalue())
            rows.append((file, label if labelled and is_read else "", infant, camera.model, view))
    write_csv(folder / "labels.csv", ("file", "label", "patient", "device", "view"), rows)
