"""Reads the weights of a backbone from the hub or a folder, under timm's names."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_strategies.consortium.hub import WEIGHTS, file_of

_NAMES = {
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.": "",
    r"^layernorm\.": "norm.",
    r"^encoder\.layer\.": "blocks.",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}
"""From the library transformers to timm, in order."""
_QUERY = "attention.attention.query"


def weights_file(study: Study) -> Path:
    """For a name on the hub, this downloads it, once."""
    return (
        Path(study.pretrained)
        if isinstance(study.pretrained, str)
        else file_of(study.model, WEIGHTS)
    )


def overlay_of(study: Study, classifiers: str | tuple[str, ...] | None) -> dict[str, Any]:
    """For timm to load. With a classifier to discard, it would pass over missing tensors too."""
    names = [classifiers] if isinstance(classifiers, str) else classifiers or ()
    unwanted = {f"{name}.{part}" for name in names for part in ("weight", "bias")}
    tensors = {name: each for name, each in read_weights(study).items() if name not in unwanted}
    if not tensors:  # timm would then download its own.
        raise InputError(f"{weights_file(study)} holds no backbone.", "Download the model again.")
    return {"state_dict": tensors, "num_classes": 0, "custom_load": False}


def read_weights(study: Study) -> dict[str, Tensor]:
    try:
        stored = safetensors.torch.load_file(path := weights_file(study))
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}.", "Download the model again.") from error
    tensors = {
        name: each.float() if each.is_floating_point() else each for name, each in stored.items()
    }
    last = "embeddings.cls_token"
    prefix = next((name.removesuffix(last) for name in tensors if name.endswith(last)), None)
    if prefix is None:
        return tensors
    renamed = {}
    for name, tensor in tensors.items():
        if name.startswith(prefix) and not name.startswith((f"{prefix}pooler", "classifier")):
            renamed[_timm_name(name.removeprefix(prefix))] = tensor
    for name in [each for each in renamed if _QUERY in each]:
        parts = [renamed.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        renamed[name.replace(_QUERY, "attn.qkv")] = torch.cat(parts)
    # By its mask token timm knows DINOv2, whose register tokens it then puts in their place.
    if "register_tokens" not in renamed:
        renamed.pop("mask_token", None)
    return renamed


def _timm_name(name: str) -> str:
    for theirs, ours in _NAMES.items():
        name = re.sub(theirs, ours, name)
    return name
