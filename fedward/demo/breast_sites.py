"""Three made-up hospitals, as folders of DICOM files that are marked as synthetic."""

import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import UltrasoundImageStorage, generate_uid

from fedward.demo.breast_images import CLASSES, Scanner, picture
from fedward_core.files import write_atomic, write_csv


@dataclass(frozen=True)
class Hospital:
    """A made-up hospital: its scanner and its case mix."""

    scanner: Scanner
    case_mix: tuple[float, float, float]


HOSPITALS = {
    "north": Hospital(Scanner("Phantom A", "1.0", 1.0, 1.0, 1.2, 0.01), (0.35, 0.35, 0.3)),
    "east": Hospital(Scanner("Phantom B", "4.2", 1.15, 1.2, 0.9, 0.02), (0.2, 0.5, 0.3)),
    "south": Hospital(Scanner("Phantom C", "2.7", 0.9, 0.85, 1.6, 0.015), (0.45, 0.3, 0.25)),
}


def with_new_scanner(hospital: Hospital) -> Hospital:
    return replace(hospital, scanner=Scanner("Phantom D", "9.0", 1.3, 0.75, 2.6, 0.05))


def write_patients(
    folder: Path, hospital: Hospital, patients: int, *, labelled: bool = True
) -> None:
    """One image a patient."""
    rows = []
    for file, patient, random in patients_of(folder, patients):
        label = CLASSES[random.choice(len(CLASSES), p=hospital.case_mix)]
        pixels = picture(label, hospital.scanner, random)
        image = synthetic_header(patient, hospital.scanner)
        image.set_pixel_data(pixels, "MONOCHROME2", 8, generate_instance_uid=False)
        save(folder / file, image)
        rows.append((file, label))
    if labelled:
        write_csv(folder / "labels.csv", ("file", "label"), rows)


def patients_of(folder: Path, count: int) -> Iterator[tuple[str, str, np.random.Generator]]:
    """Each one's file and id. The folder's name seeds them, so writing again changes nothing."""
    random = np.random.default_rng(zlib.crc32(folder.name.encode()))
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        yield f"synthetic-{number:04}.dcm", f"SYNTHETIC-{folder.name}-{number:04}", random


def synthetic_header(patient: str, scanner: Scanner) -> Dataset:
    image = Dataset()
    image.SOPClassUID = UltrasoundImageStorage
    for level in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        setattr(image, level, generate_uid(entropy_srcs=[patient, level]))
    image.Modality = "US"
    image.ImageType = ["DERIVED", "SECONDARY"]
    image.PatientName = "SYNTHETIC^NOT A PATIENT"
    image.PatientID = patient
    image.ImageComments = "Synthetic picture made by fedward demo. It shows no real patient."
    image.Manufacturer = "Synthetic"
    image.ManufacturerModelName = scanner.model
    image.SoftwareVersions = scanner.software
    return image


def save(path: Path, image: Dataset) -> None:
    content = io.BytesIO()
    image.save_as(content, enforce_file_format=True)
    write_atomic(path, content.getvalue())
