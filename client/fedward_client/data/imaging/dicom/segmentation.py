"""Reads a DICOM Segmentation object as a mask (PS3.3 A.51)."""

from typing import BinaryIO

import highdicom
import numpy as np
import pydicom

from fedward_client.data.decoded import OutlineRequest, Unusable
from fedward_client.data.imaging.source import check_size
from fedward_client.data.labels.vocabulary import squeezed


def read_segmentation(file: BinaryIO, request: OutlineRequest) -> np.ndarray:
    """Each pixel's structure. With several structures, a segment's label says which it is."""
    dataset = pydicom.dcmread(file, force=True)
    if dataset.get("Modality") != "SEG":
        raise Unusable("a DICOM file that is no segmentation")
    check_size(dataset.Columns, dataset.Rows, int(dataset.get("NumberOfFrames") or 1))
    segmentation = highdicom.seg.Segmentation.from_dataset(dataset, copy=False)
    sources = [instance for _, _, instance in segmentation.get_source_image_uids()]
    # An image that was converted out of DICOM has no UID left to compare.
    source = request.image.header.instance_uid or (sources[0] if len(sources) == 1 else "")
    if source not in sources:
        raise Unusable("a segmentation of another image")
    # Writers leave empty frames out.
    if request.image.stored_frames > 1:
        (layers,) = segmentation.get_pixels_by_source_frame(
            source, [request.shown_frame + 1], assert_missing_frames_are_empty=True
        )
        if request.frame is None and not layers.any():
            raise Unusable("empty on the clip's middle frame, and its row names no 'frame'")
    else:
        (layers,) = segmentation.get_pixels_by_source_instance(
            [source], assert_missing_frames_are_empty=True
        )
    names = [squeezed(name) for name in request.structures]
    values = np.zeros(layers.shape[:2], np.uint8)
    for place, segment in enumerate(segmentation.segment_numbers):
        label = segmentation.get_segment_description(segment).segment_label
        if len(names) > 1 and squeezed(label) not in names:
            known = ", ".join(request.structures)
            raise Unusable(f"holding the segment {label!r}, while the structures are {known}")
        values[layers[..., place] >= 0.5] = names.index(squeezed(label)) + 1 if names[1:] else 1
    return values
