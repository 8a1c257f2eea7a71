"""Finds the part of a picture that shows the patient."""

from collections.abc import Sequence

from PIL import Image

from fedward_core.study import Modality


def find_region(frames: Sequence[Image.Image], modality: Modality) -> Image.Image | None:
    return None
