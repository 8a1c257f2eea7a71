"""Finds what predicts a site's labels besides disease: overlays, the scanner, or the image size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from scipy.special import ndtr

from fedward_client.data.dataset import Example
from fedward_core.records import Record
from fedward_core.study.config import Study

Feature = Literal["overlays", "scanner", "size"]

_LEAST_AUC = 0.55
_FALSE_ALARMS = 0.02
"""The chance of any finding at a site that has no shortcut."""
_MAX_VALUES = 8
_SUBJECTS: dict[Feature, str] = {
    "overlays": "Overlays predict",
    "scanner": "The scanner predicts",
    "size": "The image size predicts",
}
_REMEDIES: dict[Feature, str] = {
    "overlays": "fedward fills in the overlays that it finds, but may miss some. Export the images "
    "without annotations if the archive can.",
    "scanner": "A model can learn the scanner in place of the disease. Add patients of every class "
    "from each scanner.",
    "size": "The classes may have been exported or cropped in different ways, which a model can "
    "learn. Export them all alike.",
}


class Shortcut(Record):
    """Something other than disease that predicts a class at one site. It stays at the site."""

    feature: Feature
    label: str
    auc: float
    """Of the feature alone, over patients: 0.5 says nothing, and 1 gives the class away."""
    text: str
    remedy: str


def find_shortcuts(examples: Sequence[Example], study: Study) -> tuple[Shortcut, ...]:
    """For each feature, the class that it predicts best, if that is beyond chance."""
    labelled = [example for example in examples if example.labels is not None]
    patients = np.unique([example.patient for example in labelled], return_inverse=True)[1]
    signs = [sign for sign in _signs(labelled) if len(set(sign[2])) > 1]
    tests = len(signs) * (len(study.classes) if study.classes[2:] or study.multi_label else 1)
    best: dict[Feature, Shortcut] = {}
    for index, label in reversed(list(enumerate(study.classes))):
        has = np.array([index in (example.labels or ()) for example in labelled], bool)
        if has.all() or not has.any():
            continue
        for feature, what, listed in signs:
            values = np.array(listed)
            auc, chance = _separation(*(_means(values[on], patients[on]) for on in (has, ~has)))
            found = best[feature].auc + 1e-9 if feature in best else _LEAST_AUC
            if auc < found or chance > _FALSE_ALARMS / tests:
                continue
            if values.dtype == bool:
                told = (
                    f"{values[has].sum()} of {has.sum()} {label} images {what}, against "
                    f"{values[~has].sum()} of {(~has).sum()} others"
                )
            else:
                medians = np.median(values[has]), np.median(values[~has])
                told = f"{label} images {what.format(medians[0])}, and others {medians[1]:.4g}"
            text = f"{_SUBJECTS[feature]} the label: {told} (AUC {auc:.2f})."
            best[feature] = Shortcut(
                feature=feature, label=label, auc=auc, text=text, remedy=_REMEDIES[feature]
            )
    return tuple(sorted(best.values(), key=lambda shortcut: -shortcut.auc))


def _signs(examples: Sequence[Example]) -> Iterator[tuple[Feature, str, Sequence[float]]]:
    """Each thing that might give a class away, in words and for each example."""
    for kind in sorted({kind for example in examples for kind in example.picture.overlays}):
        yield "overlays", f"have {kind}", [kind in e.picture.overlays for e in examples]
    yield "overlays", "have overlays", [bool(e.picture.overlays) for e in examples]
    scanners = [f"{example.device} {example.software}".strip() for example in examples]
    for name, _ in Counter(scanners).most_common(_MAX_VALUES):
        what = f"come from {name}" if name else "have no scanner recorded"
        yield "scanner", what, [each == name for each in scanners]
    sizes = [(e.picture.geometry.width, e.picture.geometry.height) for e in examples]
    for size, count in Counter(sizes).most_common(_MAX_VALUES):
        if count >= len(sizes) / 10:
            yield "size", "are {} by {} pixels".format(*size), [each == size for each in sizes]
    yield "size", "are typically {:.0f} pixels wide", [width for width, _ in sizes]
    yield "size", "are typically {:.0f} pixels high", [height for _, height in sizes]
    yield "size", "are typically {:.2f} times as wide as high", [round(w / h, 2) for w, h in sizes]


def _means(values: np.ndarray, patients: np.ndarray) -> np.ndarray:
    counts = np.bincount(patients)
    return np.asarray(np.bincount(patients, values)[counts > 0] / counts[counts > 0])


def _separation(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """The AUC in whichever direction is above 0.5, and Mann and Whitney's two-sided p-value."""
    _, places, ties = np.unique(np.r_[one, other], return_inverse=True, return_counts=True)
    ranks = (np.cumsum(ties) - (ties - 1) / 2)[places]
    pairs, total = len(one) * len(other), len(ranks)
    lead = abs(ranks[: len(one)].sum() - len(one) * (total + 1) / 2)
    variance = pairs / (total - 1) * ranks.var()
    return 0.5 + lead / pairs, 2 * float(ndtr(-lead / np.sqrt(variance))) if variance else 1
