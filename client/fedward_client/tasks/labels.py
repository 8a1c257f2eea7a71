"""Labels from a sheet's masks or numbers. The column `label` is not read."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedward_client.data.dataset import Dataset, Example, Notice, Skipped
from fedward_client.data.labels import cells
from fedward_client.data.labels.join import Labelled
from fedward_client.data.labels.outlines import add_outlines
from fedward_client.data.labels.sheet import Purpose, Row, read_sheet
from fedward_client.data.labels.site_file import SiteFile
from fedward_client.data.labels.vocabulary import BadRow, Vocabulary, squeezed
from fedward_client.data.reading.reader import Reader
from fedward_client.tasks.samples import measured_unit
from fedward_core.errors import InputError, did_you_mean
from fedward_core.study.config import Study
from fedward_strategies.tasks.ejection import VENTRICLE


def _rows(path: Path, site: SiteFile, vocabulary: Vocabulary, purpose: Purpose) -> list[Row]:
    columns = {name: title for name, title in site.columns.items() if name != "target"}
    unlabelled = site.model_copy(update={"columns": columns | {"label": "", "reader": ""}})
    return read_sheet(path, unlabelled, vocabulary, purpose)


class OutlineLabels:
    """An example's labels are the structures in its mask. Without a mask it is unlabelled."""

    @staticmethod
    def read_sheet(
        path: Path, site: SiteFile, vocabulary: Vocabulary, purpose: Purpose
    ) -> list[Row]:
        rows = _rows(path, site, vocabulary, purpose)
        if purpose == "study" and not any(row.mask for row in rows):
            raise InputError(
                f"No row of {path} names a mask, and the study learns outlines.",
                "Add a 'mask' column, or give its name under 'columns' in the site file.",
            )
        # A row with a label must be used or excluded, and so must one with a mask.
        return [replace(row, labels=()) if row.mask else row for row in rows]

    @staticmethod
    def label(
        labelled: Labelled,
        study: Study,
        folder: Path,
        masks: Mapping[str, str],
        reader: Reader,
    ) -> None:
        add_outlines(labelled, folder, masks, reader, study.classes)
        dataset = Dataset(labelled.examples, (), reader.cache)

        def structures(index: int) -> tuple[int, ...] | None:
            if (outline := dataset.outline(index)) is None:
                return None
            return tuple(np.flatnonzero(np.bincount(outline.ravel())[1:]).tolist())

        labelled.examples = [
            replace(each, labels=structures(index)) for index, each in enumerate(dataset.examples)
        ]


class NumberLabels:
    """An example's label is the number of its image, examination or patient."""

    @classmethod
    def read_sheet(
        cls, path: Path, site: SiteFile, vocabulary: Vocabulary, purpose: Purpose
    ) -> list[Row]:
        study, rows = vocabulary.study, _rows(path, site, vocabulary, purpose)
        wanted = site.columns.get("target") or str(study.target)
        titles = next((list(row.columns) for row in rows if not row.fault), [wanted])
        found = [title for title in titles if squeezed(title) == squeezed(wanted)]
        if len(found) > 1 or (not found and purpose == "study"):
            raise InputError(
                f"{path} has {'more than one' if found else 'no'} column '{wanted}', which is to "
                f"hold the study's number.{'' if found else did_you_mean(wanted, titles)}",
                "Rename the column, or give its name as 'target' under 'columns' in the site file.",
            )
        return [cls._with_number(row, "".join(found), study) for row in rows]

    @classmethod
    def label(
        cls,
        labelled: Labelled,
        study: Study,
        folder: Path,
        masks: Mapping[str, str],
        reader: Reader,
    ) -> None:
        numbers = defaultdict[tuple[str, ...], set[float]](set)
        for example in labelled.examples:
            given = (row.value for row in labelled.covering.get(example.file, ()))
            numbers[measured_unit(example, study)] |= {n for n in given if n is not None}
        examples, labelled.examples = labelled.examples, []
        for example in examples:
            own = sorted(numbers[measured_unit(example, study)])
            if len(own) > 1:
                labelled.skipped.append(_conflict(example, own, labelled, study))
            elif own:
                labels = (0,) * _is_positive(own[0], study)
                labelled.examples.append(replace(example, number=own[0], labels=labels))
            else:
                labelled.examples.append(replace(example, labels=() if example.masks else None))

    @classmethod
    def number_in(cls, title: str, text: str) -> float | None:
        return cells.number(title, text)

    @classmethod
    def _with_number(cls, row: Row, title: str, study: Study) -> Row:
        try:
            value = cls.number_in(title, row.columns.get(title, ""))
        except BadRow as fault:
            return replace(row, fault=fault.with_traceback(None))
        is_used = value is not None or (study.measure and row.mask)
        return replace(row, value=value, labels=() if is_used else None)


class EjectionLabels(NumberLabels):
    """Masks teach the outline and numbers calibrate, and an example may have either or both."""

    @classmethod
    def label(
        cls,
        labelled: Labelled,
        study: Study,
        folder: Path,
        masks: Mapping[str, str],
        reader: Reader,
    ) -> None:
        add_outlines(labelled, folder, masks, reader, (VENTRICLE,))
        super().label(labelled, study, folder, masks, reader)
        labelled.notices += [
            Notice(
                each.file,
                "a still that is marked neither ED nor ES, so it is not measured",
                "Fill in the sheet's 'phase' column.",
                labelled.rows_of[each.file],
            )
            for each in labelled.examples
            if each.number and each.picture.stored_frames == 1 and each.phase not in ("ED", "ES")
        ]

    @classmethod
    def number_in(cls, title: str, text: str) -> float | None:
        value = cells.number(title, text.strip().removesuffix("%"))
        if value is not None and not 1 < value <= 100:
            raise BadRow(
                f"{title} '{text}' is no ejection fraction in percent",
                "Write it like 55, and leave the cell blank where it is not known.",
            )
        return value


def _is_positive(number: float, study: Study) -> bool:
    return study.cutoff is None or study.cutoff.side * (number - study.cutoff.number) >= 0


def _conflict(example: Example, numbers: list[float], labelled: Labelled, study: Study) -> Skipped:
    return Skipped(
        example.file,
        f"the rows of its {study.unit} give different values of {study.target}: "
        f"{' and '.join(f'{each:g}' for each in numbers[:5])}",
        "Make the rows agree. If they are of several visits, the study needs 'unit: exam' and the "
        "sheet an 'exam' column.",
        labelled.rows_of[example.file],
        blocking=True,
    )
