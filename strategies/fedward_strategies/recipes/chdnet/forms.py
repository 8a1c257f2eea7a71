"""Chooses between the two forms of `chdnet`: on a frozen transformer, or fine-tuned."""

from fedward_core.study.config import Study
from fedward_strategies.recipes.chdnet.fine_tuned import FineTunedNetwork
from fedward_strategies.recipes.chdnet.frozen import FrozenNetwork
from fedward_strategies.recipes.chdnet.model import Network


def network_for(study: Study, *, fetch_pretrained: bool = False) -> Network:
    kind = FrozenNetwork if study.is_frozen else FineTunedNetwork
    return kind(study, fetch_pretrained=fetch_pretrained)
