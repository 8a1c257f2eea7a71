"""An image's outlines as a DICOM Segmentation (PS3.3 A.51)."""

import numpy as np
from highdicom import AlgorithmIdentificationSequence, seg
from highdicom.sr import CodedConcept
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid

from fedward_client.pacs.assessment import Assessment, ReceivedImage
from fedward_client.pacs.objects import (
    IDENTITY,
    MANUFACTURER,
    concept,
    long_string,
    new_series,
    own_schemes,
)
from fedward_strategies.tasks.ejection import VENTRICLE

SERIES_NUMBER = 9003
_TISSUE = CodedConcept("85756007", "SCT", "Tissue")
_ARTIFICIAL_INTELLIGENCE = CodedConcept("123110", "DCM", "Artificial Intelligence")


def segmentations(assessment: Assessment, image: ReceivedImage) -> list[Dataset]:
    """One series, with an object for a still or for each outlined frame of a loop.

    Label k is the study's structure k, counting from 1. A loop needs a label map for each frame.
    """
    header, release = image.header, assessment.manifest.digest()
    maps = assessment.outlines[image]
    maps = maps[np.newaxis] if maps.ndim == 2 else maps
    expected = (int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns)
    if maps.shape != expected:
        raise ValueError(f"outlines of shape {maps.shape}, for an image of {expected}")
    algorithm = AlgorithmIdentificationSequence(MANUFACTURER, _ARTIFICIAL_INTELLIGENCE, release)
    names = (VENTRICLE,) if assessment.study.measure else assessment.study.classes
    structures = [
        seg.SegmentDescription(
            number, long_string(name), _TISSUE, concept(name), "AUTOMATIC", algorithm
        )
        for number, name in enumerate(names, 1)
    ]
    source, series = _as_plain_still(header), new_series(SERIES_NUMBER, "outlines")
    made: list[Dataset] = []
    for frame in np.flatnonzero(maps.any(axis=(1, 2))).tolist() or [0]:
        series |= {"sop_instance_uid": generate_uid(prefix=None), "instance_number": frame + 1}
        one = seg.Segmentation(
            [source],
            maps[frame],
            seg.SegmentationTypeValues.BINARY,
            structures,
            device_serial_number=release[:16],
            content_label="RESEARCH",
            content_description="Research output, not for clinical use",
            coding_schemes=own_schemes(),
            omit_empty_frames=False,
            **series,
        )
        one.PatientOrientation = header.get("PatientOrientation")
        for element in one.iterall():
            if element.keyword == "ReferencedSOPClassUID":
                element.value = header.SOPClassUID
        if len(maps) > 1:
            for groups in one.PerFrameFunctionalGroupsSequence:
                reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
                reference.ReferencedFrameNumber = frame + 1
        made.append(one)
    return made


def _as_plain_still(header: Dataset) -> Dataset:
    """highdicom takes neither a retired class nor a loop, whose frames have no place in space."""
    kept = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "Rows", "Columns")
    still = Dataset()
    for name in (*IDENTITY, *kept):
        setattr(still, name, header.get(name) if name in kept else None)
    still.SOPClassUID = SecondaryCaptureImageStorage
    return still
