"""Describes a backbone on the Hugging Face hub, or in a folder laid out like one of its models.

Only JSON and safetensors are read. The network is always timm's code, and never the publisher's.
"""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedward_core.errors import InputError
from fedward_core.files import read_limited, typed_path
from fedward_core.study.sources import Architecture, BackboneSpec

WEIGHTS = "model.safetensors"
MAX_CONFIG_BYTES = 2**22
_CARD = "README.md"
_HUB_NAME = r"\w[\w.-]*/[\w.-]+"
_DINOV2_SIZES = {384: "small", 768: "base", 1024: "large"}
_OTHER_WAY = "Choose a DINOv2 or ViT model, or one in timm's format. Any other needs a plug-in."


def with_backbone(written: dict[str, Any], relative_to: Path) -> dict[str, Any]:
    """A study file whose `model` is a folder or a name on the hub, with that model described."""
    if written.get("backbone"):
        raise ValueError("'backbone' follows from 'model': take it out")
    name = written.get("model")
    if not isinstance(name, str):
        return written
    folder = relative_to / typed_path(name)
    if "/" not in name and not (folder / "config.json").is_file():
        return written
    if "pretrained" in written and str(written["pretrained"]).lower() != "true":
        raise ValueError(f"'{name}' brings its own weights: leave out 'pretrained'")
    if folder.is_dir():
        label = re.sub(r"[^\w.-]", "-", folder.resolve().name)[:100]
        found = {"model": label, "pretrained": str(file_of(folder, WEIGHTS).absolute())}
        return written | found | {"backbone": _described(folder)}
    if not re.fullmatch(_HUB_NAME, name):
        raise InputError(
            f"'model' names {folder}, and there is no such folder.",
            "Give a folder relative to the study file, or a name like facebook/dinov2-small.",
        )
    return written | {"backbone": _described(name)}


def file_of(source: Path | str, name: str) -> Path:
    if (path := _file_if_any(source, name)) is None:
        pickles = " Other formats are pickles, which can run code as they load." * (name == WEIGHTS)
        raise InputError(
            f"{source} has no {name}.{pickles}",
            f"Name a model with config.json and one {WEIGHTS}, or save it as those in a folder.",
        )
    return path


def _file_if_any(source: Path | str, name: str) -> Path | None:
    if isinstance(source, Path):
        return source / name if (source / name).is_file() else None
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        return Path(hf_hub_download(source, name))
    except Exception as error:  # The hub's errors share no class across its versions.
        is_unreachable = isinstance(error, LocalEntryNotFoundError)
        if name == _CARD or (isinstance(error, EntryNotFoundError) and not is_unreachable):
            return None
        raise InputError(
            f"'{source}' is no folder here, and its {name} could not be had from the Hugging Face "
            f"hub: {str(error).strip().partition(chr(10))[0][:200]}",
            "Check the name. For a gated model, accept its terms and set HF_TOKEN. Without the "
            "internet, copy the model's files into a folder, and name that.",
        ) from error


def _described(source: Path | str) -> BackboneSpec:
    config = _json(file_of(source, "config.json"))
    try:
        if "architecture" in config:
            stated = config.get("pretrained_cfg", config)
            fields = _of_timm(config) | {"pixel_mean": stated["mean"], "pixel_std": stated["std"]}
        else:
            fields = _of_transformers(source, config)
            # The publisher's processor scales the pixels, and a guess would go unnoticed.
            stated = _json(file_of(source, "preprocessor_config.json"))
            is_scaled = stated.get("do_normalize", True)
            fields["pixel_mean"] = stated["image_mean"] if is_scaled else (0, 0, 0)
            fields["pixel_std"] = stated["image_std"] if is_scaled else (1, 1, 1)
        return BackboneSpec(**fields, licence=_licence(source))
    except ValidationError as error:
        fault = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"fedward cannot build the '{fault}' of {source}.", _OTHER_WAY) from error
    except (AttributeError, KeyError, TypeError, ZeroDivisionError) as error:
        raise InputError(
            f"The configuration of {source} is incomplete or malformed: {error}.", _OTHER_WAY
        ) from error


def _of_timm(config: dict[str, Any]) -> dict[str, Any]:
    # The study sets the size and has its own head, and these two change nothing in evaluation.
    unused = ("img_size", "dynamic_img_size", "num_classes", "drop_rate", "drop_path_rate")
    arguments = {k: v for k, v in config.get("model_args", {}).items() if k not in unused}
    if arguments.get("in_chans") == 3:
        del arguments["in_chans"]
    return {"architecture": config["architecture"], "arguments": Architecture(**arguments)}


def _of_transformers(source: Path | str, config: dict[str, Any]) -> dict[str, Any]:
    kind = config.get("model_type")
    if "auto_map" in config:
        raise InputError(f"{source} needs its publisher's code, which no site runs.", _OTHER_WAY)
    if kind not in ("dinov2", "dinov2_with_registers", "vit"):
        raise InputError(f"{source} is a model of the type '{kind}'.", _OTHER_WAY)
    is_plain = config.get("hidden_act", "gelu") == "gelu" and not config.get("use_swiglu_ffn")
    if not is_plain or config.get("num_channels", 3) != 3:
        raise InputError(f"{source} is no plain transformer of colour images.", _OTHER_WAY)
    width, registers = config["hidden_size"], kind == "dinov2_with_registers"
    arguments = Architecture(
        patch_size=config["patch_size"],
        embed_dim=width,
        depth=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        mlp_ratio=config["intermediate_size"] / width if kind == "vit" else config["mlp_ratio"],
        qkv_bias=config.get("qkv_bias", True),
        reg_tokens=config["num_register_tokens"] if registers else None,
    )
    # By timm's own name for that size, a site recognises the published DINOv2 weights.
    dinov2 = f"vit_{_DINOV2_SIZES.get(width, 'base')}_patch14{'_reg4' * registers}_dinov2"
    architecture = "vit_base_patch16_224" if kind == "vit" else dinov2
    return {"architecture": architecture, "arguments": arguments}


def _licence(source: Path | str) -> str | None:
    card = _file_if_any(source, _CARD)
    text = read_limited(card, "model card", MAX_CONFIG_BYTES, _OTHER_WAY) if card else b""
    stated = re.search(rb"^license: *[\"']?([\w.+-]{1,100})", text, re.MULTILINE)
    return stated[1].decode() if stated else None


def _json(path: Path) -> dict[str, Any]:
    remedy = "Download the model again."
    try:
        content = json.loads(read_limited(path, "model's configuration", MAX_CONFIG_BYTES, remedy))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON.", remedy) from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings.", remedy)
    return content
