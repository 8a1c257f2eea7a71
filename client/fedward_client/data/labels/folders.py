"""Labels from one subfolder per class."""

from collections.abc import Mapping

from fedward_client.data.decoded import DecodedImage, Reading
from fedward_client.data.labels.sheet import Row
from fedward_client.data.labels.vocabulary import BadRow, Vocabulary


def class_folders(readings: Mapping[str, Reading], vocabulary: Vocabulary) -> list[Row]:
    """A row for each subfolder with pictures in it, or none if no subfolder is a class.

    Once one is a class, all must be: a misspelt folder would otherwise lose its labels unseen.
    """
    names = sorted(
        {
            file.partition("/")[0]
            for file, reading in readings.items()
            if "/" in file and (isinstance(reading, DecodedImage) or not reading.harmless)
        }
    )
    rows = []
    for name in names:
        try:
            rows.append(Row(None, name, labels=vocabulary.labels(name)))
        except BadRow as fault:
            if f"{name}/" not in readings:  # A closed folder, like `lost+found`, is no class.
                rows.append(Row(None, name, fault=fault))
    return rows if any(row.labels is not None for row in rows) else []
