"""The model that a study begins with, where that is a release or, in a census, nothing."""

from pathlib import Path

import numpy as np

from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_core.study.release import MANIFEST_FILE, SignedManifest, read_release
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.consortium.census import NO_MODEL
from fedward_strategies.starting_weights import seeded_network


def starting_release(study: Study) -> SignedManifest | None:
    """Of a study as it was read from its file."""
    if not (study.start_from and study.start_from.folder):
        return None
    return SignedManifest.load(Path(study.start_from.folder) / MANIFEST_FILE)


def given_model(study: Study) -> tuple[Layout, Weights] | None:
    """None for a study that starts from a backbone or from its seed."""
    if study.census:
        return NO_MODEL, np.zeros(0, np.float32)
    if not (study.start_from and study.start_from.folder):
        return None
    release = read_release(Path(study.start_from.folder))
    layout = release.manifest.charter.layout
    if release.manifest.digest() != study.start_from.manifest:
        raise InputError(f"{study.start_from.folder} has changed.", "Read the study file again.")
    if seeded_network(study).layout != layout:
        raise InputError(
            f"The model in {study.start_from.folder} has another shape than this study's network.",
            "Leave 'strategy' as the release has it, and install the versions of timm and of any "
            "plug-in that made the release.",
        )
    return layout, release.weights
