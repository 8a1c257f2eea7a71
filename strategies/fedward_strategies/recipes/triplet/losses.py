"""The two losses of pre-training, on embeddings of length 1.

Anchors are (n, width), positives (n, positives, width) and negatives (n, negatives, width).
"""

import torch
from torch import Tensor
from torch.nn import functional

HARDEST = 3


def hard_triplet(anchors: Tensor, positives: Tensor, negatives: Tensor, margin: float) -> Tensor:
    """The mean of the farthest positives is to be nearer than each of the nearest negatives."""
    farthest = cosines(anchors, positives).topk(HARDEST, largest=False).indices
    centre = positives.take_along_dim(farthest[..., None], 1).mean(1, keepdim=True)
    nearest = cosines(anchors, negatives).topk(HARDEST).values
    return (nearest - cosines(anchors, functional.normalize(centre, dim=2)) + margin).relu().mean()


def info_nce(anchors: Tensor, positives: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Each positive is to be picked out from the negatives. Positives do not compete."""
    against = (cosines(anchors, negatives) / temperature).logsumexp(1, keepdim=True)
    return functional.softplus(against - cosines(anchors, positives) / temperature).mean()


def cosines(anchors: Tensor, others: Tensor) -> Tensor:
    return torch.einsum("aw,aow->ao", anchors, others)
