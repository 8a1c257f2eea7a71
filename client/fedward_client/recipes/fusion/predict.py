"""The two images that the further networks are shown."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from PIL import Image

from fedward_client.data.dataset import Dataset
from fedward_client.inference import extras
from fedward_core.progress import silent
from fedward_core.training.data import Sample
from fedward_strategies.recipes.fusion.image_sets import ImageSets
from fedward_strategies.recipes.fusion.model import Network
from fedward_strategies.recipes.fusion.options import IMAGE_SETS

if TYPE_CHECKING:
    from pydantic import JsonValue


class BranchInputs(extras.PredictionExtras[Network]):
    """The explanation images that the two further networks are shown."""

    def pictures(
        self, dataset: Dataset, index: int, columns: Mapping[str, "JsonValue"]
    ) -> dict[str, Image.Image]:
        middle = Sample("", lambda: dataset.key_pixels(index)[None])
        sets = ImageSets(self.network, [middle], silent)
        return {f"input-{name}": Image.fromarray(sets.pixels(name, 0)[0]) for name in IMAGE_SETS}
