"""NIfTI stills and loops. The first axis runs across, the second down, and any other is time."""

import gzip
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, BinaryIO, cast

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from PIL import Image

from fedward_client.data.decoded import Unusable
from fedward_client.data.imaging.levels import own_range, to_bytes
from fedward_client.data.imaging.source import Source, check_size, checked_aspect, plausible_mm
from fedward_client.data.imaging.stills import finite


class Nifti:
    """A `.nii` or `.nii.gz` file whose header has been read."""

    def __init__(self, file: BinaryIO) -> None:
        zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        stream: Any = gzip.GzipFile(fileobj=file) if zipped else file
        second_version = stream.read(8)[4:7] == b"n+2"
        stream.seek(0)
        kind = nibabel.nifti2.Nifti2Image if second_version else nibabel.nifti1.Nifti1Image
        self._image = cast(Any, kind.from_stream(stream))
        shape = self._image.shape
        long_axes = [axis for axis, length in enumerate(shape) if length > 1]
        if len(long_axes) not in (2, 3):
            size = " by ".join(map(str, shape))
            raise Unusable(f"a NIfTI array of {size}, which is neither a still nor a loop")
        self._plane, self._time = long_axes[:2], long_axes[2:]
        self.frame_count = int(np.prod([shape[axis] for axis in self._time]))
        check_size(shape[self._plane[0]], shape[self._plane[1]], self.frame_count)

    def values(self, index: int) -> np.ndarray:
        """One frame, as rows by columns, with a last axis of 3 if it is in colour."""
        where = tuple(
            slice(None) if axis in self._plane else index if axis in self._time else 0
            for axis in range(len(self._image.shape))
        )
        values = np.asarray(self._image.dataobj[where]).T
        return structured_to_unstructured(values)[..., :3] if values.dtype.names else finite(values)

    def source(self) -> Source:
        self.values(self.frame_count - 1)  # A file that was cut short fails here.

        @cache
        def levels() -> tuple[float, float]:
            middle = self.values(self.frame_count // 2)
            # Converters often store ordinary grey levels as floating point.
            is_bytes = middle.min() >= 0 and 32 < middle.max() < 256
            return (0, 255) if is_bytes else own_range(middle, legacy=False)

        def frames(indices: Sequence[int]) -> Iterator[Image.Image]:
            for index in indices:
                yield Image.fromarray(to_bytes(self.values(index), *levels()))

        header = self._image.header
        across, down = (float(header.get_zooms()[axis]) or 1.0 for axis in self._plane)
        in_mm = header.get_xyzt_units()[0] == "mm" and (across, down) != (1, 1)
        spacing = plausible_mm(across, down) if in_mm else None
        return Source(self.frame_count, frames, checked_aspect(down, across), mm_per_pixel=spacing)
