"""Power on real images, against alibi-detect's MMD test on the same embeddings and draws.

    python -m benchmarks.drift_power DATA RUN --cache FOLDER

Each run draws reference and new patients from those that the site did not train on. All tests
alarm at the 5% level; the row "none" shows that their false alarms are equal.
"""

from dataclasses import replace

import numpy as np
import torch
from alibi_detect.cd import MMDDrift

from benchmarks.drift_images import DEGRADATIONS, Run, degraded, parser
from fedward_client.drift.scans import QUALITIES, qualities_of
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


def measured(run: Run, site: StudyData, pool: list[int], degradation: str = "none") -> np.ndarray:
    """A row a patient: the network's features, and then the qualities."""
    clips = (degraded(site.dataset, index, degradation) for index in pool)
    qualities = [qualities_of(clip[len(clip) // 2]) for clip in clips]
    return np.hstack([run.embed(site.dataset, pool, degradation), qualities], dtype=np.float32)


def alarms(
    run: Run, whitening: Whitening, old: np.ndarray, new: np.ndarray, seed: int
) -> list[bool]:
    """fedward's, fedward's on the model's outputs alone, and MMD's."""
    embeddings, samples = [], []
    for group in (old, new):
        features, qualities = np.hsplit(group, [-len(QUALITIES)])
        outputs = run.outputs(features)
        chances = probabilities(outputs.logits, run.study.multi_label)
        embeddings.append(np.ascontiguousarray(outputs.embeddings))
        samples.append(Sample(whitening(outputs.embeddings), chances, qualities))
    blind = [replace(each, qualities=0 * each.qualities) for each in samples]
    ours = [change_between(*each, np.random.default_rng(seed)).p_value for each in (samples, blind)]
    mmd = MMDDrift(embeddings[0], backend="pytorch", p_val=ALPHA, device="cpu")
    return [*(p_value <= ALPHA for p_value in ours), mmd.predict(embeddings[1])["data"]["is_drift"]]


def draw(own: np.ndarray, changed: np.ndarray, mixed: int, seed: int) -> list[np.ndarray]:
    """The reference and the new patients.

    With `mixed` patients of another hospital, `changed` holds that hospital. With none, it holds
    the site's own patients, row for row with `own`.
    """
    random = np.random.default_rng([seed, mixed])
    old, new = np.split(random.permutation(len(own))[: REFERENCE + NEW - mixed], [REFERENCE])
    if not mixed:
        return [own[old], changed[new]]
    return [own[old], np.concatenate([own[new], random.permutation(changed)[:mixed]])]


def main() -> None:
    run = Run(parser(__doc__).parse_args())
    torch.manual_seed(0)
    pools = {name: held_out(run, site) for name, site in run.sites.items()}
    clean = {name: measured(run, run.sites[name], pool) for name, pool in pools.items()}
    print(f"{REFERENCE} reference and {NEW} new patients.")
    print("Alarms: fedward / fedward without brightness and sharpness / MMD")
    for name, site in run.sites.items():
        if len(pools[name]) < REFERENCE + NEW:
            print(f"{name}: too few held-out patients ({len(pools[name])})")
            continue
        training = run.outputs(run.embed(site.dataset, site.indices[Split.TRAIN])).embeddings
        patients = site.cases[Split.TRAIN].patients
        whitening = Whitening.fit(training, patients, run.calibration.scaling)
        shifts = {kind: (measured(run, site, pools[name], kind), 0) for kind in DEGRADATIONS}
        shifts |= {
            f"{share:.0%} from {other}": (clean[other], round(share * NEW))
            for other in run.sites
            for share in MIXED_IN
            if other != name and share * NEW <= len(clean[other])
        }
        for kind, (changed, mixed) in shifts.items():
            runs = NULL_RUNS if kind == "none" else RUNS
            raised = [
                alarms(run, whitening, *draw(clean[name], changed, mixed, seed), seed)
                for seed in range(runs)
            ]
            rates = " / ".join(f"{rate:6.1%}" for rate in np.mean(raised, axis=0))
            print(f"{name:10} {kind:20} {rates}  ({runs} runs)", flush=True)


if __name__ == "__main__":
    main()
