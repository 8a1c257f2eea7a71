"""Real images under a finished simulation's release: degraded on purpose, scored once, and kept."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from fedward.simulation.output import Output
from fedward_client.data.dataset import Dataset
from fedward_client.data.load import load_site
from fedward_client.data.study_data import StudyData, cases_of
from fedward_client.drift.reference import Rows
from fedward_client.inference.predictor import Predictor
from fedward_client.inference.releases import study_of
from fedward_core.files import sha256
from fedward_core.study.release import read_release
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Outputs
from fedward_strategies.drift.sample import one_image_a_patient

POOL = 120

Degradation = Callable[[np.ndarray, np.random.Generator], np.ndarray]

DEGRADATIONS: dict[str, Degradation] = {
    "none": lambda pixels, _: pixels,
    "gain x1.1": lambda pixels, _: pixels * 1.1,
    "blur 0.5 px": lambda pixels, _: gaussian_filter(pixels, (0, 0.5, 0.5, 0)),
    "noise 3 levels": lambda pixels, random: pixels + 3 * _noise(pixels, random),
}
"""Of prepared pixels, as floats of shape (frames, rows, columns, 3)."""


def _noise(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Grey, and only on the scan: a scanner adds none to the padding."""
    return random.normal(size=(*pixels.shape[:3], 1)) * (pixels > 0)


def _name(pixel_hash: str, degradation: str) -> str:
    return sha256(f"{pixel_hash} {degradation}".encode())


def degraded(dataset: Dataset, index: int, degradation: str) -> np.ndarray:
    random = np.random.default_rng(int(_name(dataset.examples[index].digest, degradation), 16))
    pixels = DEGRADATIONS[degradation](dataset.pixels(index).astype(float), random)
    return pixels.round().clip(0, 255).astype(np.uint8)


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("data", type=Path, help="a folder with one subfolder a site")
    result.add_argument("run", type=Path, help="the output of a finished simulation")
    result.add_argument("--cache", type=Path, required=True, help="keeps pixels and scores")
    return result


@dataclass(frozen=True)
class _Degraded(Dataset):
    degradation: str = "none"

    def pixels(self, index: int) -> np.ndarray:
        return degraded(Dataset(self.examples, (), self.cache), index, self.degradation)


class Run:
    """A finished simulation's shared model, and its sites' data."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        output = Output(arguments.run)
        self._release = release = read_release(output.release)
        self.study = study = release.study
        self.calibration = release.manifest.calibration
        self.sites = {
            name: StudyData(load_site(arguments.data / name, study, arguments.cache / name), study)
            for name in sorted(each.name for each in arguments.data.iterdir() if each.is_dir())
        }
        self._folder = arguments.cache / "scores" / release.manifest.digest()[:16]
        self._folder.mkdir(parents=True, exist_ok=True)
        # The sites have scored all but their test patients already.
        self._known: dict[str, tuple[np.ndarray, ...]] = {}
        for name in release.manifest.charter.sites:
            rows = Rows.load(study_of(output.site(name), release.manifest).drift)
            for entry, *row in zip(rows.entries, *vars(rows.scans().outputs).values(), strict=True):
                self._known[_name(entry.picture.pixel_hash, "none")] = tuple(row)

    def scored(
        self, dataset: Dataset, indices: Sequence[int], degradation: str = "none"
    ) -> Outputs:
        names = [_name(dataset.examples[index].digest, degradation) for index in indices]
        if missing := {n: i for n, i in zip(names, indices, strict=True) if not self._recall(n)}:
            spoilt = _Degraded(dataset.examples, (), dataset.cache, degradation=degradation)
            outputs = Predictor(self._release).outputs(spoilt, list(missing.values()))
            for name, *row in zip(missing, *vars(outputs).values(), strict=True):
                np.savez(self._folder / name, *row)
                self._known[name] = tuple(row)
        return Outputs(*map(np.array, zip(*(self._known[name] for name in names), strict=True)))

    def split(self, site: StudyData, *splits: Split) -> tuple[Outputs, Labels]:
        indices = [index for split in splits for index in site.indices[split]]
        examples = [site.dataset.examples[index] for index in indices]
        return self.scored(site.dataset, indices), cases_of(examples, self.study)

    def held_out(self, site: StudyData) -> list[int]:
        """One image each of up to POOL patients that no weight was fitted on."""
        indices = [i for split in Split if split != Split.TRAIN for i in site.indices[split]]
        patients = cases_of([site.dataset.examples[i] for i in indices], self.study).patients
        random = np.random.default_rng(0)
        rows = random.permutation(one_image_a_patient(patients, random))[:POOL]
        return [indices[row] for row in rows]

    def _recall(self, name: str) -> bool:
        if name not in self._known and (path := self._folder / f"{name}.npz").exists():
            with np.load(path) as stored:
                self._known[name] = tuple(stored.values())
        return name in self._known
