"""An assessment as a DICOM Comprehensive SR (PS3.3 A.35.3)."""

from collections.abc import Sequence

from highdicom import sr
from pydicom import Dataset
from pydicom.uid import ComprehensiveSRStorage

from fedward_client.pacs.assessment import RESEARCH_ONLY, Assessment, Finding
from fedward_client.pacs.objects import concept, new_series, own_schemes

SERIES_NUMBER = 9001
_CONTAINS = sr.RelationshipTypeValues.CONTAINS
_REPORT = sr.CodedConcept("18748-4", "LN", "Diagnostic Imaging Report")
_ALGORITHM_NAME = sr.CodedConcept("111001", "DCM", "Algorithm Name")
_ALGORITHM_VERSION = sr.CodedConcept("111003", "DCM", "Algorithm Version")
_COMMENT = sr.CodedConcept("121106", "DCM", "Comment")
_SOURCE = sr.CodedConcept("121112", "DCM", "Source of Measurement")
_NO_UNITS = sr.CodedConcept("1", "UCUM", "no units")


def structured_report(
    assessment: Assessment, summary_image: Dataset, replaces: tuple[str, str] | None
) -> Dataset:
    """`replaces` is the series and instance UID of an earlier report on the examination."""
    notes = [*assessment.notes]
    if replaces:
        notes.insert(0, "More images have arrived. This report replaces the earlier one.")
    content = _container(
        _REPORT,
        [
            _text(concept("Intended use", "INTENDED-USE"), RESEARCH_ONLY),
            _text(concept("Summary", "SUMMARY"), assessment.summary),
            *map(_finding, assessment.findings),
            *(_text(_COMMENT, note) for note in notes),
            _text(_ALGORITHM_NAME, f"fedward study {assessment.study.name}"),
            _text(_ALGORITHM_VERSION, f"release {assessment.manifest.digest()}"),
            _image(concept("Summary image", "SUMMARY-IMAGE"), summary_image),
        ],
        None,
    )
    earlier = None
    if replaces:
        earlier = Dataset()
        earlier.StudyInstanceUID = summary_image.StudyInstanceUID
        earlier.SOPClassUID = ComprehensiveSRStorage
        earlier.SeriesInstanceUID, earlier.SOPInstanceUID = replaces
    return sr.ComprehensiveSR(
        # highdicom takes the study from the first, and knows no retired or private SOP class.
        evidence=[summary_image, *(image.header for image in assessment.images)],
        content=content,
        is_complete=True,
        previous_versions=[earlier] if earlier else None,
        coding_schemes=own_schemes(),
        **new_series(SERIES_NUMBER, "report"),
    )


def _finding(finding: Finding) -> sr.ContentItem:
    decision = concept(finding.decision, finding.decision.upper().replace(" ", "-"))
    return _container(
        concept("Answer", "ANSWER"),
        [
            sr.CodeContentItem(concept("Decision", "DECISION"), decision, _CONTAINS),
            _text(concept("Meaning", "MEANING"), finding.text),
            *(
                sr.NumContentItem(
                    concept(f"Probability of {name}"),
                    round(float(value), 4),
                    _NO_UNITS,
                    relationship_type=_CONTAINS,
                )
                for name, value in finding.probabilities.items()
            ),
            *(_image(_SOURCE, image.header) for image in finding.images),
        ],
        _CONTAINS,
    )


def _container(
    name: sr.CodedConcept,
    items: Sequence[sr.ContentItem],
    relationship: sr.RelationshipTypeValues | None,
) -> sr.ContainerContentItem:
    container = sr.ContainerContentItem(name, False, relationship_type=relationship)
    container.ContentSequence = sr.ContentSequence(items)
    return container


def _text(name: sr.CodedConcept, text: str) -> sr.ContentItem:
    return sr.TextContentItem(name, "".join(c if c.isprintable() else " " for c in text), _CONTAINS)


def _image(name: sr.CodedConcept, header: Dataset) -> sr.ContentItem:
    uids = (header.SOPClassUID, header.SOPInstanceUID)
    return sr.ImageContentItem(name, *uids, relationship_type=_CONTAINS)
