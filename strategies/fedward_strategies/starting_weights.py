"""Checks that a study starts from published backbones and its seed, and from nothing crafted."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fedward_core.files import sha256
from fedward_core.study.config import Study
from fedward_core.training.weights import Weights
from fedward_strategies.recipes import network_of

if TYPE_CHECKING:
    from fedward_strategies.nn.network import Network

TOLERANCE = 1e-5
"""Seeded and resampled values differ in their last bits between processors."""
POSITIONS = "pos_embed"


@dataclass(frozen=True)
class Published:
    """The hashes of one backbone, as timm publishes it."""

    tensors: str
    positions: str | None = None
    """Of a transformer's position embedding, which is resampled for each image size."""
    lower: str | None = None
    """Of the layers that a network of outlines keeps."""


PUBLISHED: dict[str, Published] = {
    "resnet18.a1_in1k": Published(
        "522ab723c631118c9ed003e148214867b1b809721a08303cb5b650f3f345c7f7",
        lower="857d01c255c9adfb6814b2d14bafa2ed63657284ca0512d140eb1dcc071bb210",
    ),
    "resnet50.a1_in1k": Published(
        "399d2de6b0a9af61054c84535b6023e2f70f4c9628429526e78780fe7aaccf3e"
    ),
    "densenet121.ra_in1k": Published(
        "90353295c80d215700feca7ffd4688881adae73eb4f34686b1eca6c3f8a8c8f7"
    ),
    "vit_small_patch14_dinov2.lvd142m": Published(
        "8a31d3fd1d2bd2dac187dab6a3bbbcd6fac9573df00f0ce1db805d767e9f64da",
        "8fe633c143137e470f50559c92606a3c848aa16f9883fae25d9084d72f3681e6",
    ),
    "vit_small_patch14_reg4_dinov2.lvd142m": Published(
        "0526afbf24941237afa9fecb40faf2d1b3781f5f0e9aca290ba13818148c73a8",
        "81b022a1f8458302a28ed3d9f1d7d088483765c0e56bb42159fba54f778cba66",
    ),
    "vit_base_patch14_dinov2.lvd142m": Published(
        "a669d3a71af1a84fbe54806f2a0027761719ef0b19ff26c66f8ad46deb7fbbbf",
        "bd4f5cb582b5178387b59287634faa1919ee95150c8d4033385864aab0cba29e",
    ),
}

_seeding = threading.Lock()


def seeded_network(study: Study, *, fetch_pretrained: bool = False) -> "Network":
    """The study's network, with the same random values at every party."""
    import torch

    with _seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(study.seed)
        return network_of(study, fetch_pretrained=fetch_pretrained)


def may_be_published(study: Study) -> bool:
    model = study.backbone.architecture if study.backbone else study.model
    return any(model in (name, name.partition(".")[0]) for name in PUBLISHED)


def unexplained(seeded: "Network", weights: Weights, positions: bytes) -> Iterator[str]:
    """The parts of `weights` that are neither as in `seeded` nor a published backbone.

    `positions` is the published position embedding, if the backbone has one.
    """
    given, changed = seeded.layout.split(weights), changed_tensors(seeded, weights)
    for prefix, module in seeded.named_modules() if seeded.study.pretrained else ():
        if not (config := getattr(module, "pretrained_cfg", None)):
            continue
        own = [name for name in changed if name.startswith(f"{prefix}.")]
        changed = [name for name in changed if name not in own]
        published = PUBLISHED.get(f"{config['architecture']}.{config.get('tag')}")
        if published and published.positions:
            name = f"{prefix}.{POSITIONS}"
            own = [each for each in own if each != name]
            is_published = sha256(positions) == published.positions
            if not (is_published and _is_close(given[name], _resampled(positions, module))):
                yield name
        if not published or digest_of([given[name] for name in own]) not in (
            published.tensors,
            published.lower,
        ):
            yield prefix
    yield from changed


def changed_tensors(seeded: "Network", weights: Weights) -> list[str]:
    """In the network's own order, which does not depend on what a study trains."""
    given = seeded.layout.split(weights)
    return [
        name
        for name, tensor in seeded.state_dict().items()
        if name in given and not _is_close(given[name], tensor.cpu().numpy())
    ]


def digest_of(tensors: list[Weights]) -> str:
    return sha256(" ".join(sha256(tensor.ravel().data) for tensor in tensors).encode())


def _is_close(given: Weights, expected: Weights) -> bool:
    ours, theirs = expected.ravel(), given.ravel()
    # The first few values settle it for a pretrained tensor, at no cost.
    return all(np.abs(ours[part] - theirs[part]).max() <= TOLERANCE for part in np.s_[:64, :])


def _resampled(positions: bytes, transformer: Any) -> Weights:
    import torch
    from timm.layers import resample_abs_pos_embed

    original = torch.tensor(np.frombuffer(positions, "<f4")).view(1, -1, transformer.embed_dim)
    prefix = 0 if transformer.no_embed_class else transformer.num_prefix_tokens
    grid = transformer.patch_embed.grid_size
    resampled: Weights = resample_abs_pos_embed(original, grid, num_prefix_tokens=prefix).numpy()
    return resampled
