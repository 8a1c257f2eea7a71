"""Images of what each prediction rests on, drawn over the user's own image."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from PIL.Image import Image
from pydantic import JsonValue

from fedward_client.data.dataset import Dataset
from fedward_client.inference.explanations.drawing import drawn, scan_frames
from fedward_client.inference.explanations.folder import words_for
from fedward_client.inference.explanations.maps import explain
from fedward_client.training.personalisation import Personalisation
from fedward_strategies.nn.network import Network

if TYPE_CHECKING:
    from fedward_client.inference.results import Prediction

Explanation = tuple[Mapping[str, JsonValue], Mapping[str, Image]]
"""Columns for a file's row, and pictures by name."""


def explanation_of(
    network: Network, own: Personalisation, row: "Prediction", dataset: Dataset, index: int
) -> Explanation:
    """Of a classifier. `network` holds the site's own layers, if it has any."""
    classes, picture = network.study.classes, dataset.examples[index].picture
    # Where no finding is predicted, a reader's next question is about the nearest miss.
    names = row.prediction or (max(classes, key=row.probabilities.__getitem__),)
    numbers = [classes.index(name) for name in names]
    found = explain(network, own, dataset.pixels(index), picture, numbers)
    originals = scan_frames(dataset, index, (each.frame for each in found))
    words, pictures = words_for(classes), {}
    for number, each in zip(numbers, found, strict=True):
        for kind, image in drawn(originals[each.frame], each, picture.geometry).items():
            pictures[f"{words[number]}-{kind}"] = image
    places: JsonValue = [
        {"class": name, "frame": each.frame, "box": [*each.box] if each.box else None}
        for name, each in zip(names, found, strict=True)
    ]
    return {"explanations": places}, pictures
