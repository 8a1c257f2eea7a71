"""The images of a batch that are least like the site's training images."""

import numpy as np

from fedward_client.drift.reference import Reference
from fedward_client.drift.scans import Scans
from fedward_strategies.histograms import patient_weights

SHOWN = 6


def most_unusual(reference: Reference, scans: Scans) -> dict[int, float | None]:
    """Rows of `scans`, one a patient and most unusual first.

    Each comes with the share of calibration patients that are less unusual, if there are any.
    """
    old, new = (
        np.linalg.norm(reference.whitening(each.outputs.embeddings), axis=1)
        for each in (reference.scans, scans)
    )
    falling = np.argsort(-new, kind="stable")
    firsts = np.unique(scans.patients[falling], return_index=True)[1]
    weights = patient_weights(reference.scans.patients)
    return {
        int(row): float(np.average(old < new[row], weights=weights)) if len(old) else None
        for row in falling[np.sort(firsts)[:SHOWN]]
    }
