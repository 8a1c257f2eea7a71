"""Power on real images, against alibi-detect's MMD test on the same embeddings and draws.

    python -m benchmarks.drift_power DATA RUN --cache FOLDER

Each run draws reference and new patients from those that the site did not train on. Both tests
alarm at the 5% level; the row "none" shows that their false alarms are equal.
"""

import numpy as np
import torch
from alibi_detect.cd import MMDDrift

from benchmarks.drift_images import DEGRADATIONS, Run, parser
from fedward_client.study_data import StudyData, cases_of
from fedward_core.splits import Split
from fedward_strategies.drift.budget import ALPHA
from fedward_strategies.drift.change import change_between
from fedward_strategies.drift.sample import Sample, one_image_a_patient
from fedward_strategies.drift.whitening import Whitening
from fedward_strategies.scores import probabilities

REFERENCE, NEW = 60, 40
POOL = 125
MIXED_IN = (0.1, 0.2, 0.5)
RUNS, NULL_RUNS = 100, 500


def held_out(run: Run, site: StudyData) -> list[int]:
    """One image each of up to POOL patients that no weight was fitted on."""
    indices = [i for split in Split if split != Split.TRAIN for i in site.indices[split]]
    patients = cases_of([site.dataset.examples[i] for i in indices], run.study).patients
    random = np.random.default_rng(0)
    return [
        indices[row] for row in random.permutation(one_image_a_patient(patients, random))[:POOL]
    ]


def alarms(
    run: Run, whitening: Whitening, clean: np.ndarray, changed: np.ndarray, mixed: int, runs: int
) -> tuple[float, float]:
    """fedward's and MMD's.

    With `mixed` patients of another hospital, `changed` holds that hospital. With none, it holds
    the site's own patients, row for row with `clean`.
    """
    random = np.random.default_rng(1)
    raised = []
    for _ in range(runs):
        old, new = np.split(random.permutation(len(clean))[: REFERENCE + NEW - mixed], [REFERENCE])
        groups = [clean[old], changed[new] if not mixed else clean[new]]
        groups[1] = np.concatenate([groups[1], random.permutation(changed)[:mixed]])
        before, now = (
            Sample(whitening(each), probabilities(run.outputs(each).logits, run.study.multi_label))
            for each in groups
        )
        mmd = MMDDrift(groups[0], backend="pytorch", p_val=ALPHA, device="cpu").predict(groups[1])
        raised.append(
            (change_between(before, now, random).p_value <= ALPHA, mmd["data"]["is_drift"])
        )
    ours, theirs = np.mean(raised, axis=0)
    return ours, theirs


def main() -> None:
    run = Run(parser(__doc__).parse_args())
    torch.manual_seed(0)
    pools = {name: held_out(run, site) for name, site in run.sites.items()}
    clean = {name: run.embed(run.sites[name].dataset, pool) for name, pool in pools.items()}
    print(f"{REFERENCE} reference and {NEW} new patients. Alarms: fedward / MMD")
    for name, site in run.sites.items():
        if len(pools[name]) < REFERENCE + NEW:
            print(f"{name}: too few held-out patients ({len(pools[name])})")
            continue
        training = run.embed(site.dataset, site.indices[Split.TRAIN])
        patients = site.cases[Split.TRAIN].patients
        whitening = Whitening.fit(training, patients, run.calibration.scaling)
        shifts = {kind: (run.embed(site.dataset, pools[name], kind), 0) for kind in DEGRADATIONS}
        shifts |= {
            f"{share:.0%} from {other}": (clean[other], round(share * NEW))
            for other in run.sites
            for share in MIXED_IN
            if other != name and share * NEW <= len(clean[other])
        }
        for kind, (changed, mixed) in shifts.items():
            runs = NULL_RUNS if kind == "none" else RUNS
            ours, theirs = alarms(run, whitening, clean[name], changed, mixed, runs)
            print(f"{name:10} {kind:20} {ours:6.1%} / {theirs:6.1%}  ({runs} runs)", flush=True)


if __name__ == "__main__":
    main()
