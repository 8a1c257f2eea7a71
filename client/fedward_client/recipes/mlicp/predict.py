"""Each label's two p-values and its set."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fedward_client.data.dataset import Dataset
from fedward_client.inference import extras
from fedward_client.inference.decision_rule import DecisionRule
from fedward_core.arrays import Floats
from fedward_core.study.release import Manifest
from fedward_core.training.data import Outputs
from fedward_strategies.recipes.mlicp.p_values import shared_p_values, site_p_values
from fedward_strategies.statistics.conformal import prediction_sets
from fedward_strategies.statistics.task import MULTI_LABEL

if TYPE_CHECKING:
    from pydantic import JsonValue

VALUES = np.array(["absent", "present"])


class LabelPValues(extras.PredictionExtras[Any]):
    """Each label's two conformal p-values and its set."""

    def columns(self, dataset: Dataset, index: int, outputs: Outputs) -> dict[str, "JsonValue"]:
        pairs = p_values(outputs.logits, self.manifest, self.rule).reshape(-1, 2)
        sets = prediction_sets(outputs.logits, self.rule.thresholds, MULTI_LABEL).reshape(-1, 2)
        if self.rule.unfit_reasons or dataset.examples[index].not_assessable:
            pairs, sets = np.ones_like(pairs), np.ones_like(sets)
        columns: dict[str, JsonValue] = {"too_few": "|".join(self.rule.too_few)}
        for name, pair, held in zip(self.manifest.charter.study.classes, pairs, sets, strict=True):
            columns[f"set_{name}"] = "|".join(VALUES[held])
            for value, p_value in zip(VALUES, pair.tolist(), strict=True):
                columns[f"pvalue_{value}_{name}"] = p_value
        return columns


def p_values(logits: Floats, manifest: Manifest, rule: DecisionRule) -> Floats:
    """(n, outcomes)"""
    calibration, site, every_score = manifest.calibration, rule.site, MULTI_LABEL.scores(logits)
    if site is None:
        return shared_p_values(every_score, calibration)
    levels = () if rule.is_strict else calibration.levels
    fallback = [(level.confidence, site.shared_at(level)) for level in levels]
    return site_p_values(every_score, np.array(site.histograms), manifest.charter.study, fallback)
