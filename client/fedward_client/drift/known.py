"""Tells new patients from those that the model was trained or calibrated on."""

from collections.abc import Sequence

from fedward_client.data.dataset import Example
from fedward_client.data.decoded import DecodedImage
from fedward_client.data.duplicates import near_copies
from fedward_core.records import Record


class Known(Record):
    """File names play no part: a new export may reuse them, and a copy may have another."""

    patient_ids: frozenset[str]
    pictures: tuple[DecodedImage, ...]
    """What identifies each image, without its pixels."""

    def new_among(self, examples: Sequence[Example]) -> list[int]:
        """The indices of the examples whose patient has no known id and no known image."""
        earlier = [Example.unlabelled("", picture) for picture in self.pictures]
        digests = {example.digest for example in earlier}
        returning = {
            example.patient
            for example in examples
            if example.digest in digests
            or (example.has_patient_id and example.patient in self.patient_ids)
        }
        # Only the batch's examples have a file, and a pair lists the earlier one first.
        returning |= {
            copy.patient
            for original, copy in near_copies([*earlier, *examples])
            if copy.file and not original.file
        }
        return [i for i, example in enumerate(examples) if example.patient not in returning]
