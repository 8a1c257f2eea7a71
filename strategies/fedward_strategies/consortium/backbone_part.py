"""The part of a study's initial weights that other studies share, and that a site may keep."""

import numpy as np

from fedward_core.files import Bytes
from fedward_core.training.weights import Layout, TensorSpec

MIN_BYTES = 2**23
"""A smaller backbone is sent sooner than a site is asked whether it has it."""


def backbone_size(layout: Layout) -> int:
    """In bytes. Zero if it is not worth keeping."""
    size = 4 * sum(tensor.size for tensor in layout.tensors if _is_shared(tensor))
    return size if size >= MIN_BYTES else 0


def backbone_of(layout: Layout, weights: Bytes) -> bytes:
    """In the order of the tensors' names, which does not depend on what a study trains."""
    tensors = layout.split(np.frombuffer(weights, "<f4"))
    return b"".join(tensors[each.name].data for each in _shared(layout))


def rest_of(layout: Layout, weights: Bytes) -> bytes:
    tensors = layout.split(np.frombuffer(weights, "<f4"))
    return b"".join(tensors[each.name].data for each in _others(layout))


def joined(layout: Layout, backbone: Bytes, rest: Bytes) -> bytes:
    pieces = {}
    for content, tensors in ((backbone, _shared(layout)), (rest, _others(layout))):
        view, start = memoryview(content), 0
        for each in tensors:
            pieces[each.name] = view[start : (start := start + 4 * each.size)]
    return b"".join(pieces[each.name] for each in layout.tensors)


def _is_shared(tensor: TensorSpec) -> bool:
    """A position embedding is resampled for each image size."""
    return tensor.name.startswith("backbone.") and not tensor.name.endswith(".pos_embed")


def _shared(layout: Layout) -> list[TensorSpec]:
    return sorted(filter(_is_shared, layout.tensors), key=lambda tensor: tensor.name)


def _others(layout: Layout) -> list[TensorSpec]:
    return [tensor for tensor in layout.tensors if not _is_shared(tensor)]
