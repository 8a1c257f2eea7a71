"""What a recipe adds to a prediction."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from fedward_client.data.dataset import Dataset
from fedward_client.inference.decision_rule import DecisionRule
from fedward_client.recipes import site_part
from fedward_core.study.release import Manifest
from fedward_core.training.data import Outputs

if TYPE_CHECKING:
    from PIL.Image import Image
    from pydantic import JsonValue

    from fedward_strategies.nn.network import Network


N = TypeVar("N", bound="Network")


class PredictionExtras(Generic[N]):
    """Further columns and images for each prediction. The standard recipe adds none."""

    def __init__(self, manifest: Manifest, rule: DecisionRule, network: N) -> None:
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


def extras_of(manifest: Manifest, rule: DecisionRule, network: "Network") -> PredictionExtras[Any]:
    kind = site_part(manifest.charter.study.recipe, "extras") or PredictionExtras
    extras: PredictionExtras[Any] = kind(manifest, rule, network)
    return extras
