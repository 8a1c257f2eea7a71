"""Frozen-backbone references: logistic regression with C = 0.01 on standardised features."""

from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.support.cached_task import SplitOf, Task
from fedward_core.study.splits import Split
from fedward_strategies.recipes.standard.options import MODEL

SIZE = 224


class References:
    """They see the pixels that the product prepares, and train on its validation patients too."""

    def __init__(self, folder: Path, cache: Path) -> None:
        self._task = task = Task(folder, cache, image_size=SIZE)
        self._labels = np.array([example.labels[0] for example in task.examples])
        resnet = timm.create_model("resnet18", pretrained=True, num_classes=0).eval()
        dino = timm.create_model(MODEL, pretrained=True, num_classes=0, img_size=SIZE).eval()
        mean, std = (torch.tensor(dino.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))

        def token_and_patches(frames: torch.Tensor, _: object) -> torch.Tensor:
            tokens = dino.forward_features((frames - mean) / std).float()
            return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)

        self._features = {
            "ResNet-18": task.stored("resnet", lambda x, _: resnet((x - mean) / std).float()),
            "DINOv2": task.stored("dino", token_and_patches),
        }

    def aucs(self, split_of: SplitOf) -> dict[str, list[float]]:
        """Each reference's AUC at each site."""
        by_site = [self._task.rows(split_of, name) for name in self._task.names()]
        fitting = [np.append(rows[Split.TRAIN], rows[Split.VALIDATION]) for rows in by_site]
        tests = [rows[Split.TEST] for rows in by_site]
        found = {}
        for backbone, tensor in self._features.items():
            features = tensor.numpy()
            own_scale = features.copy()
            for name, rows in zip(self._task.names(), fitting, strict=True):
                here = self._task.sites == name
                own_scale[here] = StandardScaler().fit(features[rows]).transform(features[here])
            alone = [self._fit(features, rows) for rows in fitting]
            per_site = self._fit(own_scale, np.concatenate(fitting))
            logits = {
                "alone": alone,
                "pooled": [self._fit(features, np.concatenate(fitting))] * len(tests),
                "pooled, standardised per site": [per_site] * len(tests),
                "that plus the site's own": [per_site + own for own in alone],
            }
            for name, each in logits.items():
                found[f"{backbone}, {name}"] = [
                    self._task.auc(values[rows], rows)
                    for values, rows in zip(each, tests, strict=True)
                ]
        return found

    def _fit(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Log probabilities for every example."""
        inputs = StandardScaler().fit(features[rows]).transform(features.astype(float))
        model = LogisticRegression(C=0.01, max_iter=1000).fit(inputs[rows], self._labels[rows])
        logits = np.full((len(features), len(self._task.study.classes)), -30.0)
        logits[:, model.classes_] = model.predict_log_proba(inputs)
        return logits
