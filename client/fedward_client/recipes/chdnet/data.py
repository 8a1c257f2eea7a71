"""Tells a site which of its boxes the detector cannot learn from."""

from pathlib import Path

from fedward_client.data.dataset import Notice
from fedward_client.data.labels.join import Labelled
from fedward_client.data.labels.site_file import SiteFile
from fedward_client.data.reading.reader import Reader
from fedward_core.study.config import Study


def note_idle_boxes(
    labelled: Labelled, study: Study, folder: Path, reader: Reader, site: SiteFile
) -> None:
    for example in labelled.examples:
        rows = labelled.rows_of[example.file]
        if example.boxes and not example.marks:
            text = "its box is on no known frame, so the detector cannot learn from it"
            labelled.notices.append(Notice(example.file, text, "Fill in 'frame'.", rows))
        elif any(mark.box and len(mark.labels) > 1 for mark in example.marks):
            text = "its box has several classes, so the detector cannot learn from it"
            labelled.notices.append(
                Notice(example.file, text, "On a box's row, name the one that it shows.", rows)
            )
