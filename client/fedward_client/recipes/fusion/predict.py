"""The image under each of the base model's two explanations."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from PIL import Image

from fedward_client.data.dataset import Dataset
from fedward_client.inference import extras
from fedward_core.progress import silent
from fedward_core.training.data import Sample
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.recipes.fusion.frozen import FrozenNetwork
from fedward_strategies.recipes.fusion.image_sets import ImageSets
from fedward_strategies.recipes.fusion.model import Network, overlaid
from fedward_strategies.recipes.fusion.options import IMAGE_SETS

if TYPE_CHECKING:
    from pydantic import JsonValue


class BranchInputs(extras.PredictionExtras[Network | FrozenNetwork]):
    """The explanation images whose features the SVM reads."""

    def pictures(
        self, dataset: Dataset, index: int, columns: Mapping[str, "JsonValue"]
    ) -> dict[str, Image.Image]:
        if isinstance(self.network, FrozenNetwork):
            frames, _ = as_batch([dataset.key_pixels(index)[None]], self.network.device)
            with torch.no_grad():
                images = overlaid(frames, self.network.maps(frames)[0])
            pixels = images.mul(255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
            return {
                f"input-{n}": Image.fromarray(p) for n, p in zip(IMAGE_SETS, pixels, strict=True)
            }
        middle = Sample("", lambda: dataset.key_pixels(index)[None])
        sets = ImageSets(self.network, [middle], silent)
        return {f"input-{name}": Image.fromarray(sets.pixels(name, 0)[0]) for name in IMAGE_SETS}
