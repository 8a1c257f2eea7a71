"""What a recipe adds to a prediction. A module named for the recipe has its `Details`."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fedward_client.data import Dataset
from fedward_client.rule import Rule
from fedward_core.local import Outputs
from fedward_core.release import Manifest

if TYPE_CHECKING:
    from PIL.Image import Image
    from pydantic import JsonValue

    from fedward_strategies.recipes.standard.model import Network


class Details:
    """The standard recipe adds nothing."""

    def __init__(self, manifest: Manifest, rule: Rule, network: "Network") -> None:
        self.manifest = manifest
        self.rule = rule
        self.network = network

    def columns(self, dataset: Dataset, index: int, outputs: Outputs) -> dict[str, "JsonValue"]:
        """The same names for every example. `outputs` has this example's one row."""
        return {}

    def pictures(
        self, dataset: Dataset, index: int, columns: Mapping[str, "JsonValue"]
    ) -> dict[str, "Image"]:
        """By a short name, to stand beside the explanations."""
        return {}


def details_of(manifest: Manifest, rule: Rule, network: "Network") -> Details:
    module = f"{__name__}.{manifest.charter.study.recipe}"
    kind: type[Details] = import_module(module).Details if find_spec(module) else Details
    return kind(manifest, rule, network)
