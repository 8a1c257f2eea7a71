"""What federating gains, and how the prediction sets behave, from whole simulations over seeds.

    python -m benchmarks accuracy/gains DATA/breast --cache FOLDER --pooled --references
    python -m benchmarks accuracy/gains DATA/breast --cache FOLDER --arms '{}' '{epsilon: 3}'

Each arm is a set of study keys, and is compared with the first. AUCs are for the last class.
Figures are means over sites and seeds, and differences are paired by seed. Finished runs stay in
the cache, so an interrupted benchmark goes on where it stopped: empty it after changing the code.
"""

import argparse
import json
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.support.recipe_task import difference, sites_in, study_in
from benchmarks.support.simulation import simulate
from fedward_core.files import sha256
from fedward_core.study.splits import Split
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.statistics.metrics import auc_of

OURS = "AUC"
BACKBONES = {
    "ResNet-18": ("resnet18", {}),
    "DINOv2": ("vit_small_patch14_dinov2.lvd142m", {"img_size": 224}),
}

Figures = dict[str, list[float | None]]
"""By name, a figure for each site."""


def figures_of(summary: dict[str, Any]) -> Figures:
    figures = defaultdict(list)
    for site in summary["sites"].values():
        gain = site["gain"]["classes"][-1]
        found = {
            OURS: site["auc"][gain["name"]],
            "AUC, shared model": gain["shared"],
            "AUC, alone": gain["alone"],
            "AUC, pooled": (site["pooled_auc"] or {}).get(gain["name"]),
            **{f"decision, {key}": value for key, value in (site["decision"] or {}).items()},
            **{key: site[key] for key in ("coverage", "set_size", "referral_rate")},
        }
        for name, value in found.items():
            figures[name].append(value)
    return figures


@cache
def frozen_features(task: Path, folder: Path, backbone: str) -> dict[str, np.ndarray]:
    """By site, a row for each example: the backbone's output for the product's pixels."""
    model, options = BACKBONES[backbone]
    network = timm.create_model(model, pretrained=True, num_classes=0, **options).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))

    @torch.no_grad()
    def row(pixels: np.ndarray) -> np.ndarray:
        output = network.forward_features((as_batch([pixels], torch.device("cpu"))[0] - mean) / std)
        if output.ndim == 4:
            return output.mean((0, 2, 3)).numpy()
        return torch.cat([output[:, 0], output[:, 1:].mean(1)], 1).mean(0).numpy()

    return {
        name: np.array([row(site.dataset.pixels(n)) for n in range(len(site.dataset.examples))])
        for name, site in sites_in(task, study_in(task, image_size=224), folder).items()
    }


def references(task: Path, folder: Path, seed: int) -> Figures:
    """Logistic regression on a frozen backbone, fitted to every patient who is not tested."""
    sites, figures = sites_in(task, study_in(task, image_size=224, seed=seed), folder), {}
    fitting = [split for split in Split if split != Split.TEST]
    for backbone in BACKBONES:
        features = frozen_features(task, folder, backbone)

        def gathered(names: list[str], splits: list[Split], features: dict = features) -> tuple:
            parts = [(name, split) for name in names for split in splits]
            inputs = np.concatenate([features[n][sites[n].indices[s]] for n, s in parts])
            return inputs, np.concatenate([sites[n].cases[s].truth[:, -1] for n, s in parts])

        for kind in ("alone", "pooled"):
            aucs = figures[f"AUC, frozen {backbone}, {kind}"] = []
            for name in sites:
                model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
                model.fit(*gathered([name] if kind == "alone" else list(sites), fitting))
                inputs, truth = gathered([name], [Split.TEST])
                aucs.append(auc_of(model.decision_function(inputs), truth))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--arms", type=yaml.safe_load, nargs="+", default=[{}], help="as YAML")
    parser.add_argument("--pooled", action="store_true", help="also train in one place")
    parser.add_argument("--references", action="store_true", help="also on frozen backbones")
    given, first = parser.parse_args(), None
    folder = given.cache / given.task.name
    for arm in given.arms:
        means = defaultdict(list)
        for seed in given.seeds:
            out = folder / "runs" / f"{sha256(json.dumps(arm).encode())[:8]}-{seed}"
            options = [f"--cache={folder}", *["--pooled"] * given.pooled]
            figures = figures_of(simulate(given.task, out, arm | {"seed": seed}, *options))
            figures |= references(given.task, given.cache, seed) if given.references else {}
            for name, by_site in figures.items():
                known = [value for value in by_site if value is not None]
                means[name].append(np.mean(known) if known else np.nan)
        if first:
            means["AUC, first arm"] = first
        first = first or means[OURS]
        print(f"\n| `{arm}` | Mean | This arm's AUC minus it |\n|---|---|---|")
        for name, values in means.items():
            if not np.isnan(values).all():
                gain = difference(means[OURS], values) if name.startswith("AUC,") else ""
                print(f"| {name} | {np.nanmean(values):.3f} | {gain} |", flush=True)
