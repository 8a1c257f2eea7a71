"""What a site has let be summed, across studies.

Every study sums counts and updates over its patients. Two sums that differ by one site or one
patient expose that site or patient, to whoever holds both.

The difference keeps the noise of both sums, so a patient is as well hidden in it as in either. A
site's totals are not, and only noise as large as they are would hide them. So a site that one study
has and the other lacks must agree, and the sites that are in both hold the coordinator to that.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from fedward_client.consent.peers import pinned_keys
from fedward_client.data.patients import patients_in, shared_ids
from fedward_client.home import SiteHome, StudyFolder
from fedward_core.files import sha256
from fedward_core.records import Hex32, Record
from fedward_core.study.charter import MIN_COHORT, Charter

if TYPE_CHECKING:
    from fedward_client.data.dataset import Example
    from fedward_client.data.study_data import StudyData

EXPOSED = (
    "Whoever holds both studies' sums can subtract one from the other, and read THIS SITE'S OWN "
    "totals: roughly how many patients it has of each class, its mean features and first update, "
    "and its test results if the model is the same. Single patients keep the noise of both studies."
)
SINGLED_OUT = f"The other sites have summed their patients before, without this site. {EXPOSED}"


class Disclosure(Record):
    """Whom one study sums at this site, and with which other sites."""

    format: Literal[1] = 1
    charter: Hex32
    study: str
    sites: dict[str, Hex32]
    marks: frozenset[str]
    """Short hashes of the patients' ids and files. Studies that share none are unrelated."""
    data: Hex32
    """Of files, patients and labels. Another image size or order of classes leaves it alone."""
    epsilon: float | None = None

    @classmethod
    def of(cls, charter: Charter, data: "StudyData") -> Self:
        classes = [name.casefold() for name in charter.study.classes]
        summed = data.summed()
        examples = [example for each in summed.values() for example in each]
        rows = sorted(
            (
                e.picture.source,
                e.patient,
                e.labels is None,
                sorted(classes[label] for label in e.labels or ()),
                *([] if charter.study.task == "classification" else [_taught(e)]),
            )
            for e in examples
        )
        names = {name for e in examples for name in (e.picture.source, *e.ids)}
        names -= shared_ids([patients_in(summed)])
        return cls(
            charter=charter.digest(),
            study=charter.study.name,
            sites=charter.sites,
            marks={sha256(json.dumps(name).encode())[:16] for name in names},
            data=sha256(json.dumps(rows).encode()),
            epsilon=charter.epsilon_spent,
        )

    @classmethod
    def all_in(cls, home: SiteHome) -> list[Self]:
        return [cls.load(path) for path in sorted(home.disclosures.glob("*.json"))]

    def overlapping(self, home: SiteHome) -> list["Disclosure"]:
        """The site's other studies that have any of these patients."""
        every = Disclosure.all_in(home)
        return [d for d in every if d.charter != self.charter and self.marks & d.marks]

    def risks(self, home: SiteHome) -> list[str]:
        """An approved study counts before it begins, since it may begin at any moment."""
        overlapping = self.overlapping(home)
        risks = [SINGLED_OUT] * self._is_singled_out(home, overlapping)
        for earlier in overlapping:
            shared = f"Study {earlier.charter[:8]}, {earlier.study!r}, sums some of these patients"
            differing = {name for name, _ in self.sites.items() ^ earlier.sites.items()}
            if changed := ", ".join(sorted(differing)):
                risks.append(
                    f"{shared} with other sites or keys ({changed}). Subtracting one "
                    "study's sums from the other's can expose a single site's counts and updates."
                )
            if self.data != earlier.data:
                risks.append(
                    f"{shared}, and the patients, images or labels differ. Subtracting one study's "
                    "sums from the other's can expose those who were added, changed or withdrawn."
                )
        return risks

    def _is_singled_out(self, home: SiteHome, overlapping: list["Disclosure"]) -> bool:
        """The others say so after this site's approval. A starting release shows it before."""
        folder = home.study(self.charter)
        charter = folder.charter()
        start = home.earlier_release(charter) if charter and charter.starts_from else None
        if start is None or any(each.sites == self.sites for each in overlapping):
            return folder.singled_out.exists()
        differing = dict(self.sites.items() ^ start.charter.sites.items())
        is_added = home.member().name in differing and len(differing) < MIN_COHORT
        return is_added or folder.singled_out.exists()

    def remember(self, home: SiteHome) -> None:
        self.save(_path(home, home.study(self.charter)), private=True)


def _taught(example: "Example") -> str:
    """In place of a label. Outlines at another image size count as changed, to be safe."""
    return json.dumps([example.number, [each.pixel_hash for each in example.masks]])


def has_uploaded(folder: StudyFolder) -> bool:
    """Whether any vector has left for this study. The study key is stored before the first."""
    # Protocol 1 had no study key.
    return (folder.steps / "study.key").exists() or (
        folder.has_begun() and (charter := folder.charter()) is not None and charter.protocol == 1
    )


def omitted_sites(home: SiteHome, charter_digest: str) -> dict[str, str]:
    """The sites that this study would expose, by adding or omitting them, and their keys."""
    if not (path := _path(home, home.study(charter_digest))).exists():
        return {}
    this = Disclosure.load(path)
    # A record without its study's folder is from an earlier home, or from a folder cleared.
    begun = [
        each
        for each in this.overlapping(home)
        if (folder := home.study(each.charter)).has_begun() or not folder.approval.exists()
    ]
    alike = [each for each in begun if each.sites.keys() == this.sites.keys()]
    omitted: dict[str, str] = {}
    for earlier in begun:
        differing = earlier.sites.keys() ^ this.sites.keys()
        # If a study of these very sites shares patients with it, the question has been asked.
        if len(differing) < MIN_COHORT and not any(each.marks & earlier.marks for each in alike):
            omitted |= {name: (earlier.sites | this.sites)[name] for name in differing}
    keys, departed = pinned_keys(home) | this.sites, home.policy().departed_sites
    return {
        n: keys.get(n, key) for n, key in omitted.items() if n in this.sites or n not in departed
    }


def forget_disclosure(home: SiteHome, folder: StudyFolder) -> None:
    _path(home, folder).unlink(missing_ok=True)


def _path(home: SiteHome, folder: StudyFolder) -> Path:
    return home.disclosures / f"{folder.path.name}.json"
