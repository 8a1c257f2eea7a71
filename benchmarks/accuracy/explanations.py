"""How often the Grad-CAM box meets the lesion's, on a task's test images that have one.

    python -m benchmarks accuracy/explanations DATA/breast RUN/release --cache FOLDER

RUN is a simulation of the task with default settings and seed 0.
"""

import argparse
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from benchmarks.support.recipe_task import sites_in, study_in
from fedward_client.data.decoded import Box
from fedward_client.inference.explanations.maps import explain
from fedward_client.training.features.batches import logits_of
from fedward_client.training.personalisation import Personalisation
from fedward_core.progress import silent
from fedward_core.study.release import WEIGHTS_FILE
from fedward_core.study.splits import Split
from fedward_strategies.recipes import network_of

DRAWS = 200


def agreement(box: np.ndarray | None, lesions: np.ndarray) -> list[float]:
    """Whether they meet, whether the box's centre is in a lesion, and the best overlap."""
    if box is None:
        return [0, 0, 0]
    sides = np.minimum(box[2:], lesions[:, 2:]) - np.maximum(box[:2], lesions[:, :2])
    shared, centre = sides.clip(0).prod(axis=1), (box[:2] + box[2:]) / 2
    both = (box[2:] - box[:2]).prod() + (lesions[:, 2:] - lesions[:, :2]).prod(axis=1) - shared
    inside = ((lesions[:, :2] <= centre) & (centre <= lesions[:, 2:])).all(axis=1)
    return [shared.any(), inside.any(), (shared / both).max()]


def anywhere(box: np.ndarray | None, image: Box, random: np.random.Generator) -> np.ndarray | None:
    if box is None:
        return None
    size = box[2:] - box[:2]
    corner = image[:2] + random.random(2) * (np.subtract(image[2:], image[:2]) - size)
    return np.concatenate([corner, corner + size])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("release", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    given, random = parser.parse_args(), np.random.default_rng(0)
    study = study_in(given.task)
    network = network_of(study)
    network.write_weights(network.layout.join(load_file(given.release / WEIGHTS_FILE)))
    print("| Site | Images | Box | Meets the lesion's | Centre within it | Mean IoU |")
    print("|---" * 6 + "|")
    every: dict[str, list[np.ndarray]] = {}
    for site, data in sites_in(given.task, study, given.cache).items():
        examples, pixels = data.dataset.examples, data.dataset.pixels
        chosen = [index for index in data.indices[Split.TEST] if examples[index].boxes]
        clips = [pixels(index) for index in chosen]
        predicted = logits_of(network, clips.__getitem__, len(clips), silent).argmax(axis=1)
        boxes = []
        for index, clip, number in zip(chosen, clips, predicted.tolist(), strict=True):
            picture = examples[index].picture
            [found] = explain(network, Personalisation(), clip, picture, [number])
            boxes.append(np.array(picture.geometry.carry(Box(*found.box))) if found.box else None)
        rows: dict[str, list[np.ndarray]] = {}
        for index, box in zip(chosen, boxes, strict=True):
            example = examples[index]
            pairs = zip(chosen, boxes, strict=True)
            placed = example.picture.geometry.placed
            for name, tried in {
                "Grad-CAM's": [box],
                "The same, placed at random": [anywhere(box, placed, random) for _ in range(DRAWS)],
                "Another patient's": [
                    b for n, b in pairs if examples[n].patient != example.patient
                ],
            }.items():
                means = np.mean(
                    [agreement(each, np.array(example.boxes)) for each in tried], axis=0
                )
                for table in (rows, every):
                    table.setdefault(name, []).append(means)
        show(site, rows)
    show("All", every)


def show(site: str, rows: dict[str, list[np.ndarray]]) -> None:
    for name, values in rows.items():
        meets, within, overlap = np.mean(values, axis=0)
        print(f"| {site} | {len(values)} | {name} | {meets:.0%} | {within:.0%} | {overlap:.2f} |")
