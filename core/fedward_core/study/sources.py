"""Where a study's model comes from: an earlier release, or a backbone that names its own shape."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from fedward_core.records import Hex32, Record

MAX_LINEAGE = 100

_Name = Annotated[str, Field(min_length=1, max_length=100)]


class Ancestor(Record):
    """One earlier study behind a model."""

    name: _Name
    charter: Hex32
    base: Hex32 | None
    """If it was a recalibration, the hash of the manifest of the study that trained."""
    sites: dict[_Name, Hex32]
    epsilon: float | None


class StartingRelease(Record):
    """What `start_from` names: a release, and every study behind it."""

    manifest: Hex32
    lineage: tuple[Ancestor, ...] = Field(min_length=1, max_length=MAX_LINEAGE)
    """The release's own study first, and the one that began the model last."""
    folder: str | None = None
    """Where the coordinator keeps it. No charter has this."""


class Architecture(Record):
    """Arguments of a timm model that change its shape. None leaves timm's own.

    A site builds the network from these, so none can name a file or code.
    """

    patch_size: int | None = Field(None, ge=4, le=64)
    embed_dim: int | None = Field(None, ge=8, le=2048)
    depth: int | None = Field(None, ge=1, le=48)
    num_heads: int | None = Field(None, ge=1, le=64)
    mlp_ratio: float | None = Field(None, gt=0, le=8)
    init_values: float | None = None
    reg_tokens: int | None = Field(None, ge=0, le=32)
    no_embed_class: bool | None = None
    qkv_bias: bool | None = None
    global_pool: Literal["token", "avg"] | None = None


class BackboneSpec(Record):
    """How to build a backbone from the Hugging Face hub or a folder, with timm's code alone."""

    architecture: str = Field(pattern=r"^[\w.-]{1,100}$")
    """A timm name."""
    arguments: Architecture = Architecture()
    pixel_mean: tuple[float, float, float]
    pixel_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    licence: _Name | None = None
    """As its publisher states it."""
