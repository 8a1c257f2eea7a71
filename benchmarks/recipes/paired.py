"""Two arms' AUCs on the same test patients, with an interval that resamples patients and seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedward_core.arrays import Flags, Floats
from fedward_core.study.splits import Split

RESAMPLES = 2000


@dataclass(frozen=True)
class Scores:
    """The examples behind one AUC. A patient has the same name under every seed."""

    patients: np.ndarray
    truth: Flags
    values: Floats

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> "Scores":
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))


Arm = Sequence[Sequence[Scores]]
"""For each seed, the AUCs that are averaged: one for each site, say."""


def patients_of(site: str, learner, split: Split = Split.TEST) -> np.ndarray:
    return np.array([f"{site} {each.patient}" for each in learner.samples(split)])


def counts_of(patients: Sequence[str]) -> dict[str, np.ndarray]:
    """How often each patient is drawn in each resample. The first is the data as they are."""
    random, count = np.random.default_rng(0), len(patients)
    drawn = random.multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return dict(zip(patients, np.vstack([np.ones(count), drawn]).T, strict=True))


def interval(by_seed: Floats, digits: str = ".3f") -> str:
    """From (seeds, 1 + resamples) figures: their mean, and 95% of its resamples."""
    seeds = len(by_seed)
    drawn = np.random.default_rng(1).integers(seeds, size=(seeds, RESAMPLES))
    means = np.nanmean(np.take_along_axis(by_seed[:, 1:], drawn, axis=0), axis=0)
    low, high = np.nanpercentile(means, (2.5, 97.5))
    return f"{np.nanmean(by_seed[:, 0]):{digits}} ({low:{digits}} to {high:{digits}})"


def auc_table(title: str, arms: dict[str, Arm]) -> str:
    """Each arm's AUC, and its difference from the first arm's."""
    everyone = sorted({p for arm in arms.values() for run in arm for s in run for p in s.patients})
    counts = counts_of(everyone)
    aucs = {
        name: np.array([np.nanmean([_aucs(each, counts) for each in run], axis=0) for run in arm])
        for name, arm in arms.items()
    }
    (first, base), lines = next(iter(aucs.items())), []
    for name, own in aucs.items():
        gain = "" if name == first else interval(own - base, "+.3f")
        lines.append(f"| {name} | {interval(own)} | {gain} |")
    heading = f"| {title}: {len(everyone)} patients, {len(base)} runs | AUC | Difference |"
    return "\n".join(["", heading, "|---|---|---|", *lines])


def _aucs(scores: Scores, counts: dict[str, np.ndarray]) -> Floats:
    """In each resample. A patient weighs one on each side that they have."""
    weights = []
    for side in (scores.truth, ~scores.truth):
        names, whose, examples = np.unique(
            scores.patients[side], return_inverse=True, return_counts=True
        )
        drawn = np.array([counts[name] for name in names]).reshape(-1, 1 + RESAMPLES)
        weights.append((drawn / examples[:, None])[whose])
    having, lacking = weights
    wins = (1 + np.sign(scores.values[scores.truth, None] - scores.values[~scores.truth])) / 2
    with np.errstate(invalid="ignore"):
        return (having * (wins @ lacking)).sum(0) / (having.sum(0) * lacking.sum(0))
