"""What else differs between the calibration patients and the new ones, and may explain a change."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from typing import Literal

import numpy as np
from scipy.stats import fisher_exact, mannwhitneyu

from fedward_client.drift.batch import QUALITIES, ScoredBatch
from fedward_client.drift.reference import Reference
from fedward_core.arrays import Floats
from fedward_core.records import Record
from fedward_core.report import percent
from fedward_strategies.drift.budget import ALPHA
from fedward_strategies.drift.change import Change
from fedward_strategies.statistics.histograms import first_of_each_patient, patient_weights

LEAST_SHARE_GAINED = 0.1
LEAST_SEPARATION = 0.64
"""The chance that a new image lies on one side of an old one: half a standard deviation."""
MAX_SCANNERS_NAMED = 3

_DIRECTIONS = {
    "brightness": ("darker", "brighter"),
    "sharpness": ("more blurred", "sharper or noisier"),
}


class ScannerShare(Record):
    """One scanner's share of the patients, at calibration and now."""

    name: str
    """Empty where the files name none."""
    before: float
    now: float
    new: bool
    """No training or calibration image came from it."""
    gained: bool


class Quality(Record):
    """One measure of image quality, at calibration and now."""

    name: str
    before: float
    now: float
    """Both are medians."""
    changed: bool


class Cause(Record):
    """A likely cause of a change, in words."""

    kind: Literal["scanner", "quality", "prevalence", "unknown"]
    text: str


def scanner_shares(before: ScoredBatch, now: ScoredBatch, known: Set[str]) -> list[ScannerShare]:
    """Of one image a patient. The scanner that gained most comes first."""
    old, new = Counter(before.scanners), Counter(now.scanners)
    names = sorted({*old, *new})
    shares = []
    for name in names:
        table = [[each[name], each.total() - each[name]] for each in (new, old)]
        was, share = old[name] / old.total(), new[name] / new.total()
        gained = share - was >= LEAST_SHARE_GAINED and (
            fisher_exact(table, "greater").pvalue <= ALPHA / len(names)
        )
        # Where calibration named no scanner, a name in the batch is no news.
        comparable = bool(name) and any(known)
        shares.append(
            ScannerShare(
                name=name,
                before=was,
                now=share,
                new=comparable and name not in known,
                gained=comparable and bool(gained),
            )
        )
    return sorted(shares, key=lambda share: share.before - share.now)


def quality_changes(before: ScoredBatch, now: ScoredBatch) -> list[Quality]:
    """Of one image a patient."""
    columns = zip(QUALITIES, before.qualities.T, now.qualities.T, strict=True)
    return [
        Quality(name=name, before=np.median(old), now=np.median(new), changed=_differ(old, new))
        for name, old, new in columns
    ]


def likely_causes(
    change: Change,
    scanners: Sequence[ScannerShare],
    qualities: Sequence[Quality],
    prevalence_fit: float | None,
) -> list[Cause]:
    """For a change that the test found. Prevalence is offered only if it explains everything."""
    took_over = any(
        each.gained or (each.new and each.now >= LEAST_SHARE_GAINED) for each in scanners
    )
    if not took_over and change.predictions.p_value <= ALPHA < (prevalence_fit or 0):
        text = "The change is consistent with a prevalence change: another mix of the same classes."
        return [Cause(kind="prevalence", text=text)]
    text = "No cause stands out among the scanners' names, brightness, sharpness and prevalence."
    causes = [*_scanner_causes(scanners), *_quality_causes(qualities)]
    return causes or [Cause(kind="unknown", text=text)]


def _differ(old: Floats, new: Floats) -> bool:
    """Both clearly and by enough to matter, since in a large batch any difference is clear."""
    test = mannwhitneyu(new, old, method="asymptotic")
    above = test.statistic / (len(old) * len(new))
    return bool(test.pvalue <= ALPHA / len(QUALITIES) and max(above, 1 - above) >= LEAST_SEPARATION)


def _scanner_causes(scanners: Sequence[ScannerShare]) -> Iterator[Cause]:
    for each in [each for each in scanners if each.new or each.gained][:MAX_SCANNERS_NAMED]:
        if each.new:
            text = (
                f"A scanner or software version that is new here took {percent(each.now)} of the "
                f"patients' images: {each.name}."
            )
        else:
            text = (
                f"{each.name} took {percent(each.now)} of the patients' images, against "
                f"{percent(each.before)} at calibration."
            )
        yield Cause(kind="scanner", text=text)


def _quality_causes(qualities: Sequence[Quality]) -> Iterator[Cause]:
    for each in qualities:
        if each.changed:
            direction = _DIRECTIONS[each.name][each.now > each.before]
            figures = f"{each.name} {each.now:.1f}, against {each.before:.1f} at calibration"
            yield Cause(kind="quality", text=f"The images are {direction} ({figures}).")


SHOWN = 6


def most_unusual(reference: Reference, scans: ScoredBatch) -> dict[int, float | None]:
    """Rows of `scans`, one a patient and most unusual first.

    Each comes with the share of calibration patients that are less unusual, if there are any.
    """
    old, new = (
        np.linalg.norm(reference.whitening(each.outputs.embeddings), axis=1)
        for each in (reference.scans, scans)
    )
    falling = np.argsort(-new, kind="stable")
    weights = patient_weights(reference.scans.patients)
    return {
        row: float(np.average(old < new[row], weights=weights)) if len(old) else None
        for row in first_of_each_patient(falling, scans.patients)[:SHOWN]
    }
