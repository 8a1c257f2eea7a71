"""Power on real images, against alibi-detect's MMD test on the same embeddings and draws.

    python -m benchmarks drift/power DATA RUN --cache FOLDER

Each run draws reference and new patients from those that the site did not train on. All tests
alarm at the 5% level; the row "none" shows that their false alarms are equal.

Install alibi-detect 0.13 outside the environment, and put that folder on PYTHONPATH:

    pip install --no-deps --target ALIBI alibi-detect pandas dill catalogue toml numba llvmlite \\
      regex opencv-python-headless scikit-image lazy_loader imageio tifffile transformers \\
      "tokenizers>=0.23.1,<0.24"
"""

import numpy as np
import torch
from alibi_detect.cd import MMDDrift

from benchmarks.drift.images import DEGRADATIONS, Run, degraded, parser
from fedward_client.data.study_data import StudyData
from fedward_client.drift.batch import qualities_of
from fedward_core.study.splits import Split
from fedward_strategies.drift.budget import ALPHA
from fedward_strategies.drift.change import change_between
from fedward_strategies.drift.sample import Sample
from fedward_strategies.drift.whitening import Whitening
from fedward_strategies.statistics.task import task_of

REFERENCE, NEW = 60, 40
MIXED_IN = (0.1, 0.2, 0.5)
RUNS, NULL_RUNS = 100, 500


Group = list[np.ndarray]
"""Embeddings, probabilities and qualities, each with a row a patient."""


def measured(run: Run, site: StudyData, pool: list[int], degradation: str = "none") -> Group:
    clips = (degraded(site.dataset, index, degradation) for index in pool)
    qualities = np.array([qualities_of(clip[len(clip) // 2]) for clip in clips])
    outputs = run.scored(site.dataset, pool, degradation)
    return [outputs.embeddings, task_of(run.study).probabilities(outputs.logits), qualities]


def p_values(whitening: Whitening, old: Group, new: Group, seed: int) -> tuple[float, float]:
    """fedward's and MMD's."""
    samples = (Sample(whitening(embeddings), *rest) for embeddings, *rest in (old, new))
    ours = change_between(*samples, np.random.default_rng(seed)).p_value
    return ours, MMDDrift(old[0], backend="pytorch", device="cpu").predict(new[0])["data"]["p_val"]


def draw(own: Group, changed: Group, mixed: int, seed: int) -> tuple[Group, Group]:
    """The reference and the new patients.

    With `mixed` patients of another hospital, `changed` holds that hospital. With none, it holds
    the site's own patients, row for row with `own`.
    """
    random = np.random.default_rng([seed, mixed])
    old, new = np.split(random.permutation(len(own[0]))[: REFERENCE + NEW - mixed], [REFERENCE])
    kept, added = (new, random.permutation(len(changed[0]))[:mixed]) if mixed else (new[:0], new)
    pairs = zip(own, changed, strict=True)
    return [each[old] for each in own], [np.concatenate([a[kept], b[added]]) for a, b in pairs]


def main() -> None:
    run = Run(parser(__doc__).parse_args())
    torch.manual_seed(0)
    pools = {name: run.held_out(site) for name, site in run.sites.items()}
    clean = {name: measured(run, run.sites[name], pool) for name, pool in pools.items()}
    print(f"{REFERENCE} reference and {NEW} new patients.")
    print("Alarms: fedward / MMD")
    for name, site in run.sites.items():
        if len(pools[name]) < REFERENCE + NEW:
            print(f"{name}: too few held-out patients ({len(pools[name])})")
            continue
        training, cases = run.split(site, Split.TRAIN)
        whitening = Whitening.fit(training.embeddings, cases.patients, run.calibration.scaling)
        shifts = {kind: (measured(run, site, pools[name], kind), 0) for kind in DEGRADATIONS}
        shifts |= {
            f"{share:.0%} from {other}": (clean[other], round(share * NEW))
            for other in run.sites
            for share in MIXED_IN
            if other != name and share * NEW <= len(pools[other])
        }
        for kind, (changed, mixed) in shifts.items():
            runs = NULL_RUNS if kind == "none" else RUNS
            found = [
                p_values(whitening, *draw(clean[name], changed, mixed, seed), seed)
                for seed in range(runs)
            ]
            rates = " / ".join(
                f"{rate:6.1%}" for rate in np.mean(np.less_equal(found, ALPHA), axis=0)
            )
            print(f"{name:10} {kind:20} {rates}  ({runs} runs)", flush=True)
