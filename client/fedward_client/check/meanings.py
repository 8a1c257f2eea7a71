"""What a site should know before it approves: what each class means, and who counts as one."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedward_client.data.dataset import Dataset, Example
from fedward_core.study.config import Study

_SHOWN_WORDS = 12


@dataclass(frozen=True)
class ClassMeaning:
    """A class, the study's definition of it, and the site's own words that map to it."""

    name: str
    definition: str
    site_words: tuple[str, ...]

    @property
    def here(self) -> str:
        words = ", ".join(f"'{word}'" for word in self.site_words[:_SHOWN_WORDS])
        more = len(self.site_words) - _SHOWN_WORDS
        return f"{words} and {more} more" if more > 0 else words or "labelled by that name"

    def __str__(self) -> str:
        definition = self.definition.rstrip(".") or "the study gives no definition"
        return f"{self.name}: {definition}. At this site: {self.here}."


def class_meanings(study: Study, dataset: Dataset) -> list[ClassMeaning]:
    """Empty if the study defines no class and the site maps no word."""
    if not study.definitions and not dataset.site_words:
        return []
    return [
        ClassMeaning(
            name,
            study.definitions.get(name, ""),
            tuple(word for word, labels in dataset.site_words.items() if index in (labels or ())),
        )
        for index, name in enumerate(study.classes)
    ]


def identity_lines(examples: Sequence[Example]) -> list[str]:
    """Empty if every file has a patient id."""
    alone = sum(not example.has_identity for example in examples)
    by_exam = sum(not example.has_patient_id for example in examples) - alone
    return [
        f"No patient id: {count} of {len(examples)} used files, so each {unit} counts as a "
        "patient, and one person may be in both training and testing."
        for count, unit in ((alone, "file"), (by_exam, "examination"))
        if count
    ]
