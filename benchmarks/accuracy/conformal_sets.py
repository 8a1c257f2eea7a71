"""Coverage, set size and referrals over repeated splits, and agreement with pooled crepes.

    python -m benchmarks accuracy/conformal_sets DATA RUN --cache FOLDER

Each site's calibration and test patients are dealt into two halves afresh, so a half is as large
as a study's calibration set. The scores are the shared model's. Referrals include the unfamiliar.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from crepes import ConformalClassifier

from benchmarks.drift.images import Run, parser
from fedward_client.evaluation.results import cases_among
from fedward_core.arrays import Flags, Floats
from fedward_core.study.config import Study
from fedward_core.study.release import Thresholds
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.drift.sample import one_image_a_patient
from fedward_strategies.statistics import conformal
from fedward_strategies.statistics.baselines import distances
from fedward_strategies.statistics.performance import (
    REPORTED_CONFIDENCES,
    set_result_from,
    set_tallies,
)
from fedward_strategies.statistics.task import SINGLE_LABEL

SPLITS = 300

Site = tuple[Floats, Flags, Labels]
"""Logits, which are unfamiliar, and the truth."""


def halved(cases: Labels, random: np.random.Generator) -> Flags:
    return random.permutation(cases.patient_count)[cases.patients] % 2 == 0


def rules(own: Floats, summed: Floats, study: Study, level: float) -> dict[str, Thresholds]:
    shared = conformal.shared_thresholds(summed, study, level)
    return {
        "fedward": conformal.site_thresholds(own, shared, study, level),
        # Strict mode is plain local per-class calibration.
        "local alone": conformal.site_thresholds(own, shared, study, level, strict=True),
        "shared alone": shared,
    }


def one_split(
    sites: dict[str, Site], study: Study, random: np.random.Generator
) -> Iterator[tuple[tuple[float, str, str], list[float]]]:
    split_vit = {name: halved(cases, random) for name, (_, _, cases) in sites.items()}
    own = {
        name: conformal.score_histograms(logits[rows], cases_among(cases, rows), study)
        for (name, (logits, _, cases)), rows in zip(sites.items(), split_vit.values(), strict=True)
    }
    for level in REPORTED_CONFIDENCES:
        for name, (logits, unfamiliar, cases) in sites.items():
            rows = ~split_vit[name]
            for rule, limits in rules(own[name], sum(own.values()), study, level).items():
                sets = conformal.prediction_sets(logits[rows], limits, SINGLE_LABEL)
                tallies = set_tallies(
                    sets, unfamiliar[rows], cases_among(cases, rows), SINGLE_LABEL
                )
                found = set_result_from(tallies, study, level)
                figures = (found.coverage, found.set_size, found.referral, *found.outcomes)
                yield (level, rule, name), [each.value if each else np.nan for each in figures]


def agreement(sites: dict[str, Site], study: Study, random: np.random.Generator) -> Floats:
    """A row a level: the share of sets equal to crepes's, and of those that hold crepes's.

    The last column says whether the federated rank was the usual one in every class.
    """
    logits, truth, is_calibration = [], [], []
    for each, _, cases in sites.values():
        rows = one_image_a_patient(cases.patients, random)
        logits.append(each[rows])
        truth.append(cases.truth[rows])
        is_calibration.append(halved(cases, random)[rows])
    summed = sum(
        conformal.score_histograms(z[rows], Labels(np.flatnonzero(rows), y[rows]), study)
        for z, y, rows in zip(logits, truth, is_calibration, strict=True)
    )
    z, y, rows = map(np.concatenate, (logits, truth, is_calibration))
    hinge = 1 - SINGLE_LABEL.probabilities(z)
    pooled = [ConformalClassifier().fit(hinge[rows & has, c]) for c, has in enumerate(y.T)]
    shares = []
    for level in REPORTED_CONFIDENCES:
        theirs = np.hstack(
            [
                each.predict_set(hinge[~rows][:, [c]], confidence=level, smoothing=False)
                for c, each in enumerate(pooled)
            ]
        )
        thresholds = conformal.shared_thresholds(summed, study, level)
        ours = conformal.prediction_sets(z[~rows], thresholds, SINGLE_LABEL)
        equal, holding = (each.all(axis=1).mean() for each in (ours == theirs, ours >= theirs))
        ranks = np.ceil(np.round([level * summed[:, -1] + extra for extra in (1, level)], 9))
        shares.append([equal, holding, np.array_equal(*ranks)])
    return np.array(shares)


def main() -> None:
    run, random = Run(parser(__doc__).parse_args()), np.random.default_rng(0)
    study, calibration = run.study, run.calibration
    sites = {}
    for name, site in run.sites.items():
        outputs, cases = run.split(site, Split.CALIBRATION, Split.TEST)
        far = (
            distances(outputs.embeddings, calibration.scaling) > calibration.baselines.distance.p99
        )
        sites[name] = outputs.logits, far, cases
        by_class = [len(np.unique(cases.patients[has])) / 2 for has in cases.truth.T]
        print(f"{name}: about {by_class} calibration patients of {', '.join(study.classes)}")
    found = defaultdict(list)
    for _ in range(SPLITS):
        for key, figures in one_split(sites, study, random):
            found[key].append(figures)
    print(f"Means over {SPLITS} splits: coverage, set size, referred; then each class's coverage")
    for (level, rule, name), figures in sorted(found.items()):
        means = " ".join(
            f"{each:6.3f}" for each in np.ma.masked_invalid(figures).mean(axis=0).filled(np.nan)
        )
        print(f"{level:4} {rule:13} {name:10} {means}")
    shares = np.array([agreement(sites, study, random) for _ in range(SPLITS)])
    for level, by_split in zip(REPORTED_CONFIDENCES, shares.transpose(1, 2, 0), strict=True):
        equal, holding, same_rank = by_split
        print(
            f"At {level}: {equal.mean():.2%} of sets equal crepes's and {holding.mean():.2%} hold "
            f"them. In the {same_rank.mean():.0%} of splits with its ranks, "
            f"{np.average(equal, weights=same_rank):.2%} are equal."
        )
