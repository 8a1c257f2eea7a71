"""Real images for the drift benchmarks: degraded on purpose, embedded once, and kept."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from fedward.simulation.layout import Output
from fedward_client.data import Dataset, load_site
from fedward_client.study_data import StudyData
from fedward_client.training.features import features_of
from fedward_core.files import sha256
from fedward_core.local import Outputs
from fedward_core.progress import silent
from fedward_core.release import read_release
from fedward_core.study import Study
from fedward_core.weights import Weights, weights_digest
from fedward_strategies.recipes.standard.model import Network

Degradation = Callable[[np.ndarray, np.random.Generator], np.ndarray]

DEGRADATIONS: dict[str, Degradation] = {
    "none": lambda pixels, _: pixels,
    "gain x1.1": lambda pixels, _: pixels * 1.1,
    "gain x1.4": lambda pixels, _: pixels * 1.4,
    "blur 0.5 px": lambda pixels, _: gaussian_filter(pixels, (0, 0.5, 0.5, 0)),
    "blur 1.5 px": lambda pixels, _: gaussian_filter(pixels, (0, 1.5, 1.5, 0)),
    "noise 3 levels": lambda pixels, random: pixels + 3 * _noise(pixels, random),
    "noise 15 levels": lambda pixels, random: pixels + 15 * _noise(pixels, random),
}
"""Of prepared pixels, as floats of shape (frames, rows, columns, 3)."""


def _noise(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Grey, and only on the scan: a scanner adds none to the padding."""
    return random.normal(size=(*pixels.shape[:3], 1)) * (pixels > 0)


def _name(dataset: Dataset, index: int, degradation: str) -> str:
    return sha256(f"{dataset.examples[index].digest} {degradation}".encode())


def degraded(dataset: Dataset, index: int, degradation: str) -> np.ndarray:
    random = np.random.default_rng(int(_name(dataset, index, degradation), 16))
    pixels = DEGRADATIONS[degradation](dataset.pixels(index).astype(float), random)
    return pixels.round().clip(0, 255).astype(np.uint8)


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("data", type=Path, help="a folder with one subfolder a site")
    result.add_argument("run", type=Path, help="the output of a finished simulation")
    result.add_argument("--cache", type=Path, required=True, help="keeps pixels and features")
    return result


def read_sites(data: Path, study: Study, cache: Path) -> dict[str, StudyData]:
    return {
        folder.name: StudyData(load_site(folder, study, cache / folder.name), study)
        for folder in sorted(data.iterdir())
        if folder.is_dir()
    }


class Embedder:
    def __init__(self, study: Study, weights: Weights, cache: Path) -> None:
        self.network = Network(study)
        self.network.write_weights(weights)
        self._folder = cache / "features" / weights_digest(weights)[:16]
        self._folder.mkdir(parents=True, exist_ok=True)

    def __call__(
        self, dataset: Dataset, indices: Sequence[int], degradation: str = "none"
    ) -> np.ndarray:
        """(len(indices), width)"""
        paths = [self._folder / f"{_name(dataset, i, degradation)}.npy" for i in indices]
        missing = [row for row, path in enumerate(paths) if not path.exists()]

        def pixels(number: int) -> np.ndarray:
            return degraded(dataset, indices[missing[number]], degradation)

        features = features_of(self.network, pixels, len(missing), silent)
        for row, each in zip(missing, features, strict=True):
            np.save(paths[row], each)
        return np.stack([np.load(path) for path in paths])


class Run:
    """A finished simulation's release, and its sites' data."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        release = read_release(Output(arguments.run).release)
        self.study = release.study
        self.calibration = release.manifest.calibration
        self.sites = read_sites(arguments.data, self.study, arguments.cache)
        self.embed = Embedder(self.study, release.weights, arguments.cache)

    def outputs(self, features: np.ndarray) -> Outputs:
        return self.embed.network.outputs(features, self.calibration.temperature)
