"""The small file in which a site maps its own words to a study's, and accepts exclusions."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from fedward_core.records import KEYWORD, Record
from fedward_core.yaml_file import read_yaml

SITE_FILE_NAMES = ("site.yaml", "site.yml")

_MAX_STARS = 5

Finding = Literal["present", "absent", "unlabelled"]
Column = Literal[
    "file", "study_uid", "accession", "patient", "label", "device", "frame", "x0", "y0", "x1", "y1",
    "mask", "exam", "view", "phase", "split", "reader", "date", "laterality", "target",
]  # fmt: skip


class NamedLesionModel(Record):
    """A release that finds lesions in frames. Only a site can name one: a study cannot."""

    release: str = Field(min_length=1)
    """The release's folder, from the site file's."""
    classes: tuple[str, ...] = Field(min_length=1)
    """Those of the release's classes that mean a lesion."""
    at_least: float = Field(0.5, gt=0, lt=1)
    """The probability from which a frame is kept."""


class SiteFile(Record):
    """How to read one site's folder and sheet. Every key is optional."""

    sheet: tuple[str, ...] = ()
    """One sheet or several, each by its path from the site file's folder."""
    worksheet: str | None = None
    encoding: str | None = None
    columns: dict[Column, str] = Field(default_factory=dict)
    """Our name for a column, and the sheet's. An empty one says that there is no such column."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The site's word, and the study's class. An empty class means unlabelled.

    The word may be a range of numbers, as in `<= 40`, or a pattern with `*`.
    """
    findings: dict[str, Annotated[Finding, KEYWORD]] = Field(default_factory=dict)
    """In a sheet with a column for each class, what cells other than 1 and 0 mean."""
    hidden_rows: Annotated[Literal["read", "skip"], KEYWORD] | None = None
    patient_from: str | None = Field(None, max_length=200)
    """How paths end, with `{patient}` where the id is, as in `{patient}_*.jpeg`."""
    exclude: tuple[str, ...] = ()
    """Files, folders, patterns with `*` and what rows name, to be left out."""
    lesion_model: NamedLesionModel | None = None
    """It chooses the frames that the recipe triplet pre-trains on."""

    @field_validator("sheet", "exclude", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] * bool(given) if isinstance(given, str) else given

    @field_validator("columns", mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        return {k.lower(): v for k, v in given.items()} if isinstance(given, dict) else given

    @field_validator("patient_from")
    @classmethod
    def _one_patient(cls, template: str) -> str:
        if template.count("{patient}") != 1 or template.count("*") > _MAX_STARS:
            raise ValueError(
                f"write {{patient}} once and * at most {_MAX_STARS} times, as in '{{patient}}_*'"
            )
        return template

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError("write an encoding such as gbk, shift_jis or cp1251") from None

    def portable_keys(self) -> dict[str, Any]:
        """The keys that are set, with whole paths, for a copy that works wherever it is kept."""
        keys = self.model_dump(mode="json", exclude_defaults=True)
        if self.sheet:
            keys["sheet"] = [str(Path(sheet).absolute()) for sheet in self.sheet]
        if self.lesion_model:
            keys["lesion_model"]["release"] = str(Path(self.lesion_model.release).absolute())
        return keys


def read_site_file(path: Path | None) -> SiteFile:
    if path is None:
        return SiteFile()
    site = read_yaml(path, SiteFile, "site file")
    sheet = tuple(str(path.parent / each.replace("\\", "/")) for each in site.sheet)
    model = site.lesion_model
    model = model and model.model_copy(update={"release": str(path.parent / model.release)})
    return site.model_copy(update={"sheet": sheet, "lesion_model": model})
