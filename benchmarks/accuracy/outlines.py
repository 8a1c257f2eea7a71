"""Dice, or a number's error and coverage, from whole simulations over several seeds.

    python -m benchmarks accuracy/outlines DATA/echo/outlines.yaml --out runs --compare 0

The sites are the folders beside the study file. A seed's figure is the mean over the sites, whose
own follow in brackets. A simulation that has finished in `--out` is not run again.
"""

import argparse
import json
import resource
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from benchmarks.support.simulation import simulate
from fedward.simulation.output import Output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument(
        "--compare", type=int, nargs="+", default=[], help="seeds that also train alone and pooled"
    )
    given = parser.parse_args()
    study = yaml.safe_load(given.study.read_text())["name"]
    figures = defaultdict(lambda: defaultdict(list))
    for seed in given.seeds:
        out, compares = Output(given.out / f"{study}-{seed}"), seed in given.compare
        if not out.summary.exists():
            before, settings = _core_seconds(), {"seed": seed, "compare_alone": compares}
            options = [f"--cache={given.out / 'cache'}", *["--pooled"] * compares]
            simulate(given.study.parent, out.path, settings, *options, file=given.study.name)
            figures["core-seconds"][seed].append(_core_seconds() - before)
        for site in json.loads(out.summary.read_text())["sites"].values():
            for name, value in _figures_of(site):
                figures[name][seed] += [value] * (value is not None)
    print("| Figure | Mean | By seed |\n|---|---|---|")
    for name, by_seed in sorted(figures.items()):
        if seeds := [each for each in by_seed.values() if each]:
            each = "; ".join(f"{fmean(s):.3f} ({', '.join(f'{v:.3f}' for v in s)})" for s in seeds)
            print(f"| {name} | {fmean(map(fmean, seeds)):.3f} | {each} |")


def _figures_of(site: dict[str, Any]) -> Iterator[tuple[str, float | None]]:
    arms = {"": site["figures"], "alone": site["gain"]["alone"], "pooled": site["pooled"]}
    for arm, figures in arms.items():
        for each in figures:
            name = ", ".join(filter(None, (each["measure"], each["of"], arm)))
            yield name, each["estimate"]["value"]
    for name in ("sensitivity", "cleared") if site["decision"] else ():
        yield name, site["decision"][name]


def _core_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
