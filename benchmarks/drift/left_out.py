"""Does a hospital that took no part grade further from the federation than the members do?

    python -m benchmarks drift/left_out DATA RUN --cache FOLDER

Each site is left out in turn, and every site's test patients are graded as its own home would.
The run's embedding must come from frozen layers, so that it owes nothing to the left-out site.
To spare a training for each, the members fit a logistic head on that embedding. Of the curves,
only distance and entropy are then compared.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.drift.grade import row
from benchmarks.drift.images import Run, parser
from fedward_core.study.release import Calibration
from fedward_core.study.splits import Split
from fedward_core.training.data import Outputs
from fedward_strategies.drift.federation import federation_distance
from fedward_strategies.statistics import baselines
from fedward_strategies.statistics.task import SINGLE_LABEL


def without(run: Run, left_out: str) -> None:
    members = [site for name, site in run.sites.items() if name != left_out]
    training = [run.split(site, Split.TRAIN) for site in members]
    scaling = baselines.scaling_from(
        sum(baselines.moments(outputs.embeddings, cases.patients) for outputs, cases in training)
    )
    head = LogisticRegression(C=0.01, class_weight="balanced").fit(
        np.concatenate([baselines.standardised(each.embeddings, scaling) for each, _ in training]),
        np.concatenate([cases.truth.argmax(axis=1) for _, cases in training]),
    )

    def seen(outputs: Outputs) -> Outputs:
        logits = head.predict_log_proba(baselines.standardised(outputs.embeddings, scaling))
        return Outputs(logits, outputs.embeddings, np.zeros(len(logits)))

    histograms = sum(
        baselines.measure_histograms(
            baselines.measures(seen(each), scaling, SINGLE_LABEL), cases.patients
        )
        for each, cases in (run.split(site, Split.CALIBRATION) for site in members)
    )
    calibration = Calibration(
        temperature=1, scaling=scaling, levels=(), baselines=baselines.baselines_from(histograms)
    )
    print(f"Without {left_out}:")
    for name, site in run.sites.items():
        taught, whose = run.split(site, Split.TRAIN)
        own = None if name == left_out else (taught.embeddings, whose.patients)
        outputs, cases = run.split(site, Split.TEST)
        found = federation_distance(seen(outputs), cases.patients, calibration, run.study, own)
        print(row(f"  {name}, {'member' if own else 'left out'}", found))


def main() -> None:
    run = Run(parser(__doc__).parse_args())
    for name in run.sites:
        without(run, name)
