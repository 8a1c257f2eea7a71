"""Dice, or a number's error and coverage, from whole simulations over several seeds.

    python -m benchmarks accuracy/outlines DATA/echo/outlines.yaml --out runs --pooled

The sites are the folders beside the study file. Figures are means over sites and then seeds.
"""

import argparse
import resource
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import yaml

from benchmarks.support.simulation import simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--pooled", action="store_true")
    given = parser.parse_args()
    written = yaml.safe_load(given.study.read_text())
    options = [f"--cache={given.out / 'cache'}", *["--pooled"] * given.pooled]
    by_seed = defaultdict(list)
    for seed in given.seeds:
        before, out = _core_seconds(), given.out / f"{written['name']}-{seed}"
        summary = simulate(given.study.parent, out, written | {"seed": seed}, *options)
        by_site = defaultdict(list)
        for site in summary["sites"].values():
            arms = {"": site["figures"], "alone": site["gain"]["alone"], "pooled": site["pooled"]}
            for arm, figures in arms.items():
                for each in figures:
                    by_site[each["measure"], each["of"], arm].append(each["estimate"]["value"])
            for name in ("sensitivity", "cleared") if site["decision"] else ():
                by_site[name, "", ""].append(site["decision"][name])
        by_site["core-seconds", "", ""] = [_core_seconds() - before]
        for key, values in by_site.items():
            by_seed[key].append(fmean(each for each in values if each is not None))
    print("| Figure | Mean | By seed |\n|---|---|---|")
    for key, values in sorted(by_seed.items()):
        each = ", ".join(f"{value:.3f}" for value in values)
        print(f"| {', '.join(filter(None, key))} | {fmean(values):.3f} | {each} |")


def _core_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
