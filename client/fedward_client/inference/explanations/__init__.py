"""Images of what each prediction rests on, drawn over the user's own image."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

from fedward_client.data.dataset import Dataset
from fedward_client.inference.explanations.drawing import drawn, scan_frames
from fedward_client.inference.explanations.folder import Pictures, folder_for, words_for
from fedward_client.inference.explanations.maps import explain
from fedward_client.inference.extras import PredictionExtras
from fedward_client.training.personalisation import Personalisation
from fedward_core.errors import InputError
from fedward_core.progress import Progress
from fedward_strategies.nn.network import Network

if TYPE_CHECKING:
    from fedward_client.inference.results import Prediction

__all__ = ["Explainer", "folder_for"]


class Explainer:
    """Writes the images that show which parts of a scan each prediction rests on."""

    def __init__(
        self, network: Network, own: Personalisation, details: PredictionExtras[Any]
    ) -> None:
        """`network` holds the site's own layers, if it has any."""
        self._network = network
        self._own = own
        self._details = details

    def explained(
        self,
        rows: Sequence["Prediction"],
        dataset: Dataset,
        folder: Path,
        progress: Progress,
    ) -> list["Prediction"]:
        """The rows, one for each example, with three more columns in their details."""
        explained, written = [], Pictures(folder)
        for index, row in enumerate(rows):
            try:
                found = self._write(row, dataset, index, written) | {"not_explained": ""}
            except InputError as error:
                # An original is read afresh, and one that has gone must not cost the other rows.
                found = {"explanations": [], "pictures": [], "not_explained": error.cause}
            explained.append(replace(row, details=row.details | found))
            progress("Explaining", index + 1, len(rows))
        return explained

    def _write(
        self, row: "Prediction", dataset: Dataset, index: int, written: Pictures
    ) -> dict[str, JsonValue]:
        classes, picture = self._network.study.classes, dataset.examples[index].picture
        # Where no finding is predicted, a reader's next question is about the nearest miss.
        names = row.prediction or (max(classes, key=row.probabilities.__getitem__),)
        numbers = [classes.index(name) for name in names]
        found = explain(self._network, self._own, dataset.pixels(index), picture, numbers)
        originals = scan_frames(dataset, index, (each.frame for each in found))
        words, pictures = words_for(classes), {}
        for number, each in zip(numbers, found, strict=True):
            for kind, image in drawn(originals[each.frame], each, picture.geometry).items():
                pictures[f"{words[number]}-{kind}"] = image
        pictures |= self._details.pictures(dataset, index, row.details)
        return {
            "explanations": [
                {"class": name, "frame": each.frame, "box": [*each.box] if each.box else None}
                for name, each in zip(names, found, strict=True)
            ],
            "pictures": list(written.add(row.file, pictures)),
        }
