"""A made-up hospital's echo loops as DICOM, and how near predictions come to what was drawn."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, UltrasoundMultiFrameImageStorage

from fedward.demo import echo_images
from fedward.demo.breast_sites import Hospital, patients_of, save, synthetic_header
from fedward_core.arrays import Pixels
from fedward_core.files import write_csv

if TYPE_CHECKING:
    from fedward_client.inference.results import Prediction

PREVALENCE = 0.4
"""Of each defect, independently."""
Drawn = dict[str, dict[str, echo_images.Shunt]]
"""By file, and then by defect."""


@dataclass(frozen=True)
class Landing:
    """How often predictions found the drawn defects. One with no key frame or box is a miss."""

    defects: int
    key_frames: float
    """Of key frames, in which their defect shows."""
    key_frames_by_chance: float
    boxes: float
    """Of defects, whose best box is on such a frame and overlaps the jet by half their union."""
    boxes_by_chance: float
    """The same for a random frame, with the box of another patient's same defect."""


def write_loops(folder: Path, hospital: Hospital, patients: int, *, labelled: bool = True) -> Drawn:
    """One loop a patient. The sheet has a key frame and a box for each defect."""
    rows: list[tuple[object, ...]] = []
    drawn = {}
    for file, patient, random in patients_of(folder, patients):
        defects = [each for each in echo_images.DEFECTS if random.random() < PREVALENCE]
        loop = echo_images.loop(defects, hospital.scanner, random)
        save(folder / file, with_frames(synthetic_header(patient, hospital.scanner), loop.pixels))
        drawn[file] = loop.shunts
        marked = [
            (file, name, s.frames[len(s.frames) // 2], *s.box) for name, s in loop.shunts.items()
        ]
        rows += marked or [(file, "none", *[""] * 5)]
    if labelled:
        write_csv(folder / "labels.csv", ("file", "label", "frame", "x0", "y0", "x1", "y1"), rows)
    return drawn


def landing(predictions: Sequence["Prediction"], drawn: Drawn) -> Landing:
    from fedward_client.recipes.chdnet.predict import Locations

    in_view, on_target = [], []
    for row in predictions:
        found = Locations.model_validate(row.details)
        for defect, shunt in drawn[Path(row.file).name].items():
            frames = found.key_frames.get(defect, [-1])
            in_view.append(np.mean([frame in shunt.frames for frame in frames]))
            boxes = (box for box in found.boxes if box.defect == defect)
            best = max(boxes, key=lambda box: box.score, default=None)
            on_target.append(
                best is not None
                and best.frame in shunt.frames
                and _match((best.x0, best.y0, best.x1, best.y1), shunt.box)
            )
    by_chance = echo_images.VISIBLE_FRAMES / echo_images.FRAMES
    return Landing(
        defects=len(in_view),
        key_frames=float(np.mean(in_view)),
        key_frames_by_chance=by_chance,
        boxes=float(np.mean(on_target)),
        boxes_by_chance=by_chance * _alike([*drawn.values()]),
    )


def _alike(patients: Sequence[Mapping[str, echo_images.Shunt]]) -> float:
    pairs = [
        _match(one[defect].box, other[defect].box)
        for place, one in enumerate(patients)
        for other in patients[:place]
        for defect in one.keys() & other.keys()
    ]
    return float(np.mean(pairs))


def _match(one: Sequence[float], other: Sequence[float]) -> bool:
    import torch
    from torchvision.ops import box_iou

    from fedward_strategies.recipes.chdnet.boxes import MATCHING_OVERLAP

    return bool(box_iou(torch.tensor([one]), torch.tensor([other])) >= MATCHING_OVERLAP)


def with_frames(image: Dataset, frames: Pixels) -> Dataset:
    """As scanners store loops: JPEG frames, and the scale in an ultrasound region."""
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
    image.SOPClassUID = UltrasoundMultiFrameImageStorage
    image.NumberOfFrames, image.Rows, image.Columns, image.SamplesPerPixel = frames.shape
    image.PhotometricInterpretation = "YBR_FULL_422"
    image.BitsAllocated, image.BitsStored, image.HighBit = 8, 8, 7
    image.PixelRepresentation = image.PlanarConfiguration = 0
    image.PixelData = encapsulate([_jpeg(frame) for frame in frames])
    region = Dataset()
    region.RegionSpatialFormat = 1
    region.RegionLocationMinX0 = region.RegionLocationMinY0 = 0
    region.RegionLocationMaxX1, region.RegionLocationMaxY1 = image.Columns - 1, image.Rows - 1
    region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3
    region.PhysicalDeltaX = region.PhysicalDeltaY = echo_images.MM_PER_PIXEL / 10
    image.SequenceOfUltrasoundRegions = [region]
    return image


def _jpeg(frame: Pixels) -> bytes:
    content = io.BytesIO()
    Image.fromarray(frame).save(content, "JPEG", quality=85, subsampling="4:2:2")
    return content.getvalue()
