"""The sets of `mlicp` on a multi-label task, under each site's own thresholds, over seeds.

    python -m benchmarks recipes/mlicp TASK --cache FOLDER

Each run is a whole simulation. The frozen backbone's features are worked out once, in the cache.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import yaml

from benchmarks.support.simulation import simulate
from fedward_client.recipes.mlicp.report import LabelSets

VARIANTS = {"Label-sensitive": "per-class", "Plain": "overall"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--settings", type=yaml.safe_load, default={}, help="study keys, as YAML")
    given, rows = parser.parse_args(), defaultdict(list)
    for variant, guarantee in VARIANTS.items():
        for seed in range(given.seeds):
            settings = given.settings | {"recipe": "mlicp", "guarantee": guarantee, "seed": seed}
            with tempfile.TemporaryDirectory() as scratch:
                simulate(
                    given.task, out := Path(scratch, "out"), settings, f"--cache={given.cache}"
                )
                files = out.glob(f"sites/*/studies/*/appendices/{LabelSets.FILE}.json")
                levels = [level for file in files for level in LabelSets.load(file).levels]
            for level in levels:
                present = [each.among_present.value for each in level.labels if each.among_present]
                rows[variant, level.confidence].append(
                    [*dict(level.rates).values(), np.mean(present)]
                )
    print("| Variant | Confidence | Accuracy | Certain | Empty | Favourite | Accuracy if present |")
    print("|---" * 7 + "|")
    for (variant, confidence), figures in rows.items():
        cells = " | ".join(f"{mean:.1%}" for mean in np.mean(figures, axis=0))
        print(f"| {variant} | {confidence:.0%} | {cells} |")
