"""The two images that the further networks are shown."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from PIL import Image

from fedward_client import details
from fedward_client.data import Dataset
from fedward_core.local import Sample
from fedward_core.progress import silent
from fedward_core.recipes.fusion import IMAGE_SETS
from fedward_strategies.recipes.fusion.image_sets import ImageSets
from fedward_strategies.recipes.fusion.model import Network

if TYPE_CHECKING:
    from pydantic import JsonValue


class Details(details.Details):
    def pictures(
        self, dataset: Dataset, index: int, columns: Mapping[str, "JsonValue"]
    ) -> dict[str, Image.Image]:
        middle = Sample("", lambda: dataset.key_pixels(index)[None])
        sets = ImageSets(cast(Network, self.network), [middle], silent)
        return {f"input-{name}": Image.fromarray(sets.pixels(name, 0)[0]) for name in IMAGE_SETS}
