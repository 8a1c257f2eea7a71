"""The small file in which a site maps its own words to a study's, and accepts exclusions."""

import codecs
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from fedward_core.records import Record
from fedward_core.yaml_file import read_yaml

SITE_FILE_NAMES = ("site.yaml", "site.yml")

Column = Literal[
    "file", "study_uid", "accession", "patient", "label", "device", "frame", "x0", "y0", "x1", "y1",
    "mask", "exam", "view", "phase", "split", "reader", "date", "laterality",
]  # fmt: skip


class NamedLesionModel(Record):
    """Only a site can name one: a study cannot."""

    release: str = Field(min_length=1)
    """The release's folder, from the site file's."""
    classes: tuple[str, ...] = Field(min_length=1)
    """Those of the release's classes that mean a lesion."""
    at_least: float = Field(0.5, gt=0, lt=1)
    """The probability from which a frame is kept."""


class SiteFile(Record):
    sheet: str | None = None
    """The sheet's path, from the site file's folder."""
    worksheet: str | None = None
    encoding: str | None = None
    columns: dict[Column, str] = Field(default_factory=dict)
    """Our name for a column, and the sheet's."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The site's word, and the study's class. An empty class means unlabelled."""
    exclude: tuple[str, ...] = ()
    """Files, folders and what rows name, to be left out."""
    lesion_model: NamedLesionModel | None = None
    """It chooses the frames that the recipe triplet pre-trains on."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError("write an encoding such as gbk, shift_jis or cp1251") from None


def read_site_file(path: Path | None) -> SiteFile:
    if path is None:
        return SiteFile()
    site = read_yaml(path, SiteFile, "site file")
    sheet, model = site.sheet and str(path.parent / site.sheet), site.lesion_model
    model = model and model.model_copy(update={"release": str(path.parent / model.release)})
    return site.model_copy(update={"sheet": sheet, "lesion_model": model})
